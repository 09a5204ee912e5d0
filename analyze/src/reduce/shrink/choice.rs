//! Picks the cuts to try together: those that promise the most for one run, given the runs so far.
//!
//! Each cut has a chance of taking the failure with it. When some have lost it together, that chance rises for each
//! of them by Bayes' rule (Wang and others, "Probabilistic Delta Debugging", ESEC/FSE 2021).

use rustc_hash::FxHashMap;

use super::draft::{Claims, Cut, Key, Kind};

/// A cut with this risk is not tried again.
const HOPELESS: f64 = 0.999;

/// What a batch that is taken does to the risks of the cuts that are yet untried, and what one that is lost does.
const AFTER_WIN: f64 = 0.6;
const AFTER_LOSS: f64 = 1.5;
const LEAST_SCALE: f64 = 0.01;

pub struct Experience {
    risks: FxHashMap<Key, f64>,
    /// A factor for the first guess at each risk. In a large kernel few statements matter, so that guess is too high.
    scale: f64,
}

impl Default for Experience {
    fn default() -> Self {
        Self { risks: FxHashMap::default(), scale: 1.0 }
    }
}

pub type Batch = Vec<(Key, Cut)>;

impl Experience {
    fn risk(&self, (key, cut): &(Key, Cut)) -> f64 {
        self.risks.get(key).copied().unwrap_or(cut.risk * self.scale)
    }

    /// Takes the best batch out of `offered`. It is empty when nothing is left to try.
    pub fn choose(&self, offered: &mut Batch) -> Batch {
        offered.retain(|offer| self.risk(offer) < HOPELESS);
        let worth = |offer: &(Key, Cut)| offer.1.gain * (1.0 - self.risk(offer)) / self.risk(offer);
        offered.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
        let mut claims = Claims::default();
        let mut gain = 0.0;
        // One more cut pays where the gain that it adds outweighs the chance of losing it all.
        let pays = |offer: &mut (Key, Cut)| {
            let pays = worth(offer) > gain && claims.claim(&offer.1);
            if pays {
                gain += offer.1.gain;
            }
            pays
        };
        offered.extract_if(.., pays).collect()
    }

    fn is_mostly_untried(&self, batch: &Batch) -> bool {
        2 * batch.iter().filter(|(key, _)| self.risks.contains_key(key)).count() < batch.len()
    }

    pub fn add_win(&mut self, batch: &Batch) {
        if self.is_mostly_untried(batch) {
            self.scale = (self.scale * AFTER_WIN).max(LEAST_SCALE);
        }
    }

    pub fn add_loss(&mut self, batch: &Batch) {
        let is_mostly_untried = self.is_mostly_untried(batch);
        let chance_of_loss = 1.0 - batch.iter().map(|offer| 1.0 - self.risk(offer)).product::<f64>();
        let risks: Vec<_> = batch.iter().map(|offer| (offer.0, self.risk(offer) / chance_of_loss)).collect();
        self.risks.extend(risks);
        if is_mostly_untried {
            self.scale = (self.scale * AFTER_LOSS).min(1.0);
        }
    }

    /// A statement that was needed may no longer be, once others are gone.
    pub fn forget_statements(&mut self) {
        self.risks.retain(|(kind, _), _| !matches!(kind, Kind::Statement | Kind::Then | Kind::Loop));
    }
}
