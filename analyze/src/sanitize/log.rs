//! Reads what the checks of one kernel have written down.

use super::layout::*;

/// The first report of one kind at one site.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    pub kind: u64,
    pub site: u64,
    /// Its place among the trace's launches.
    pub launch: usize,
    /// The site that declares the object, or 0.
    pub object: u64,
    /// The work-item, numbered group by group.
    pub item: u64,
    pub group: [u64; 3],
    /// What they mean goes by the kind: see the calls of `clt_report` in runtime/.
    pub values: [u64; 2],
}

#[derive(Default)]
pub struct Log {
    pub reports: Vec<Report>,
    /// What the checks had to leave out. It goes on from the kernel's name.
    pub gap: Option<&'static str>,
    /// Some access went to memory whose bounds are not known.
    pub has_unknown_memory: bool,
}

impl Log {
    pub fn read(bytes: &[u8]) -> Self {
        let mut log = Self::default();
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word).into()).collect();
        let mut records = words.chunks_exact(RECORD_WORDS as usize);
        let Some(header) = records.next() else { return log };
        for (word, gap) in [
            (LOG_IS_FULL, "has more faults than could be written down"),
            (ENDED_A_LOOP, "was checked only up to a fault after which a loop did not end"),
            (GAVE_UP_WAITING, "was not let to wait as long as it would"),
            (TOO_MANY_BARRIERS, "was checked for races within a work-group only up to its 4,095th barrier"),
            (LACKS_CELLS, "was checked for races in only some of its work-groups, or a part of its memory"),
            (UNKNOWN_MEMORY, "was not checked where a stored pointer leads out of its arguments and allocations"),
        ] {
            if header[word as usize] != 0 {
                log.gap.get_or_insert(gap);
            }
        }
        log.has_unknown_memory = header[UNKNOWN_MEMORY as usize] != 0;
        for record in records {
            let &[key, launch, object, width, height, size, ..] = record else { continue };
            let wide = |at: usize| record[at + 1] << 32 | record[at];
            let [width, height] = [width.max(1), height.max(1)];
            let report = Report {
                kind: key >> 24,
                site: key & SITE_MASK,
                launch: launch as usize,
                object,
                item: wide(6),
                group: [width, height, (size / width / height).max(1)],
                values: [wide(8), wide(10)],
            };
            if key != 0 {
                log.reports.push(report);
            }
        }
        log
    }

    /// Adds what another run has written, up to the launch with this index.
    pub fn add(&mut self, other: Self, launches: usize) {
        self.gap = self.gap.or(other.gap);
        self.has_unknown_memory |= other.has_unknown_memory;
        for report in other.reports {
            let is_known = self.reports.iter().any(|known| (known.kind, known.site) == (report.kind, report.site));
            // A wait may be the very reason why its launch did not end well.
            let is_sound = report.launch < launches || (report.launch == launches && report.kind == SPIN);
            if is_sound && !is_known {
                self.reports.push(report);
            }
        }
    }
}

impl Report {
    /// The global id of a work-item of this report's launch, in as many dimensions as that has.
    pub fn global_id(&self, item: u64, size: [u64; 3], offset: [u64; 3]) -> String {
        let group_size = self.group.iter().product::<u64>();
        let mut local = item % group_size;
        let mut group = item / group_size;
        let mut id = Vec::new();
        for axis in 0..3 {
            let groups = size[axis].div_ceil(self.group[axis]);
            id.push(
                offset[axis].wrapping_add(group % groups * self.group[axis] + local % self.group[axis]).to_string(),
            );
            local /= self.group[axis];
            group /= groups;
        }
        id.truncate(size.iter().rposition(|&side| side > 1).unwrap_or(0) + 1);
        format!("({})", id.join(","))
    }
}
