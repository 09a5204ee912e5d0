//! Picks the cuts to try together: those that promise the most for one run, given the runs so far.
//!
//! Each cut has a chance of taking the failure with it. When some have lost it together, that chance rises for each
//! of them by Bayes' rule (Wang and others, "Probabilistic Delta Debugging", ESEC/FSE 2021).

use rustc_hash::FxHashMap;

use super::draft::{Claims, Cut, Key, Kind};

/// A cut with this risk is not tried again.
const HOPELESS: f64 = 0.999;

#[derive(Default)]
pub struct Experience {
    risks: FxHashMap<Key, f64>,
}

pub type Batch = Vec<(Key, Cut)>;

impl Experience {
    fn risk(&self, (key, cut): &(Key, Cut)) -> f64 {
        self.risks.get(key).copied().unwrap_or(cut.risk)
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

    pub fn add_loss(&mut self, batch: &Batch) {
        let chance_of_loss = 1.0 - batch.iter().map(|offer| 1.0 - self.risk(offer)).product::<f64>();
        let risks: Vec<_> = batch.iter().map(|offer| (offer.0, self.risk(offer) / chance_of_loss)).collect();
        self.risks.extend(risks);
    }

    /// A statement that was needed may no longer be, once others are gone.
    pub fn forget_statements(&mut self) {
        self.risks.retain(|(kind, _), _| !matches!(kind, Kind::Statement | Kind::Then | Kind::Loop));
    }
}
