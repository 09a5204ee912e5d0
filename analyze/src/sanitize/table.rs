//! Lays out the cells of one launch, and makes the table that tells its checks about its arguments.

use std::collections::BTreeMap;
use std::ops::Range;

use cltrace_proto::Id;
use cltrace_proto::cl::{CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY};

use super::layout::*;

/// Shadows take at most this many times the memory of a launch, unless they are small anyway.
const SHADOW_FACTOR: u64 = 4;
const SMALL_SHADOW_BYTES: u64 = 64 << 20;
/// A launch whose cells do not fit is checked in so many runs at most.
pub const MAX_PARTS: u64 = 8;
/// For the rounding of each local variable to whole granules.
const SPARE_LOCAL_CELLS: u64 = 32;
pub const CELL_BYTES: u64 = 8;

/// What one argument is, as far as the checks care.
#[derive(Clone, Debug)]
pub enum Row {
    Memory {
        /// The object that owns the memory, and the bytes of it that the argument stands for.
        root: Id,
        range: Range<u64>,
        /// A pointer into an allocation need not point to its start.
        bytes_before: u64,
        flags: u64,
        has_cells: bool,
        has_unwritten: bool,
    },
    Local(u64),
    Sampler(u64),
    Other,
}

/// What a launch needs cells for, besides its arguments.
pub struct Demand {
    pub global_shift: u32,
    /// The cells of one work-group's local memory.
    pub local_cells: u64,
    pub has_barrier: bool,
    /// `None` where the driver chooses their size.
    pub groups: Option<u64>,
    pub work_items: u64,
    /// Each allocation that it may reach through a pointer in memory, with its address.
    pub allocations: Vec<(u64, Row)>,
    /// For the program's own variables.
    pub variable_cells: u64,
    pub knows_all_memory: bool,
    /// The most that the device gives for cells.
    pub max_bytes: u64,
}

pub struct Table {
    pub words: Vec<u64>,
    pub cells: u64,
    /// How many runs it would take to give all memory its cells.
    pub parts: u64,
}

/// The table for run number `part`, from 0.
pub fn table(arguments: &[Row], demand: &Demand, part: u64) -> Table {
    let (addresses, allocations): (Vec<u64>, Vec<Row>) = demand.allocations.iter().cloned().unzip();
    let rows = &[arguments, &allocations].concat();
    let granule = 1 << demand.global_shift;
    let hulls = hulls(rows, granule);
    let cells_of = |hull: &Range<u64>| (hull.end - hull.start).div_ceil(granule);
    let global_cells = hulls.values().map(cells_of).fold(0, u64::saturating_add);
    let budget = (budget_bytes(rows).min(demand.max_bytes) / CELL_BYTES).clamp(1, u32::MAX.into());
    let spare = if demand.local_cells > 0 { SPARE_LOCAL_CELLS } else { 0 };
    let group_cells = demand.local_cells.saturating_add(spare + u64::from(demand.has_barrier)).min(budget);
    let groups = demand.groups.unwrap_or(demand.work_items.min(budget / 4 / group_cells.max(1)));
    let parts = global_cells.saturating_add(groups.saturating_mul(group_cells)).div_ceil(budget).max(1);

    let mut words = vec![0; ROW_WORDS as usize];
    let groups_at_once = groups.div_ceil(parts);
    let mut cells = if part < parts { groups_at_once * group_cells } else { 0 };
    words[LOCAL_CELLS as usize] = cells;
    words[GROUPS_AT_ONCE as usize] = if part < parts { groups_at_once } else { 0 };
    words[FIRST_GROUP as usize] = groups_at_once.saturating_mul(part);
    words[GROUPS_IN_ALL as usize] = groups_at_once.saturating_mul(parts);
    words[KNOWS_ALL_MEMORY as usize] = demand.knows_all_memory.into();

    // For each object: its first cell, how many it has, and the byte at which they start.
    let mut windows = BTreeMap::new();
    for (root, hull) in hulls.iter().filter(|_| part < parts) {
        let count = cells_of(hull).div_ceil(parts);
        windows.insert(root, [cells, count, hull.start + part * count * granule]);
        cells += count;
    }
    let has_variables = part == 0 && demand.variable_cells > 0;
    words[VARIABLE_CELLS as usize] = if has_variables { cells } else { NONE };
    cells += if has_variables { demand.variable_cells } else { 0 };
    for (row, address) in rows.iter().zip(std::iter::repeat_n(0, arguments.len()).chain(addresses)) {
        let mut own = [0; ROW_WORDS as usize];
        own[ADDRESS_OF_ROW as usize] = address;
        own[SHIFT as usize] = demand.global_shift.into();
        own[UNWRITTEN_AT as usize] = NONE;
        match row {
            Row::Memory { root, range, bytes_before, flags, has_unwritten, .. } => {
                own[BYTES_BEFORE as usize] = *bytes_before;
                own[SIZE as usize] = range.end - range.start;
                own[FLAGS as usize] = access_flags(*flags);
                if *has_unwritten {
                    own[UNWRITTEN_AT as usize] = range.start;
                }
                if let Some(&[first, count, start]) = windows.get(root) {
                    own[FIRST_CELL as usize] = first;
                    own[CELL_COUNT as usize] = count;
                    own[BYTES_TO_CELLS as usize] = start.wrapping_sub(range.start);
                }
            }
            Row::Local(size) => own[SIZE as usize] = *size,
            Row::Sampler(flags) => own[0] = *flags,
            Row::Other => {}
        }
        words.extend(own);
    }
    words[ALLOCATIONS_AT as usize] = ROW_WORDS * (1 + arguments.len() as u64);
    words[ALLOCATION_COUNT as usize] = demand.allocations.len() as u64;
    Table { words, cells, parts }
}

fn access_flags(flags: u64) -> u64 {
    let read_only = if flags & CL_MEM_READ_ONLY != 0 { READ_ONLY } else { 0 };
    read_only | if flags & CL_MEM_WRITE_ONLY != 0 { WRITE_ONLY } else { 0 }
}

/// For each object that gets cells: the bytes that some argument which may write it stands for.
fn hulls(rows: &[Row], granule: u64) -> BTreeMap<Id, Range<u64>> {
    let mut hulls = BTreeMap::new();
    for row in rows {
        if let Row::Memory { root, range, has_cells: true, .. } = row {
            let hull = hulls.entry(*root).or_insert(range.clone());
            *hull = hull.start.min(range.start) / granule * granule..hull.end.max(range.end);
        }
    }
    hulls
}

fn budget_bytes(rows: &[Row]) -> u64 {
    let mut bytes = 0u64;
    for row in rows {
        if let Row::Memory { range, has_unwritten, .. } = row {
            bytes = bytes
                .saturating_add((range.end - range.start).saturating_mul(SHADOW_FACTOR - u64::from(*has_unwritten)));
        }
    }
    bytes.max(SMALL_SHADOW_BYTES)
}

#[cfg(test)]
mod tests {
    use cltrace_proto::Kind;

    use super::*;

    const GIB: u64 = 1 << 30;

    fn written(index: u64, range: Range<u64>) -> Row {
        Row::Memory {
            root: Id::new(Kind::Mem, index),
            range,
            bytes_before: 0,
            flags: 0,
            has_cells: true,
            has_unwritten: false,
        }
    }

    fn demand(global_shift: u32, max_bytes: u64) -> Demand {
        let allocations = Vec::new();
        Demand {
            global_shift,
            local_cells: 0,
            has_barrier: false,
            groups: Some(1),
            work_items: 1,
            allocations,
            variable_cells: 0,
            knows_all_memory: true,
            max_bytes,
        }
    }

    fn word(table: &Table, row: u64, word: u64) -> u64 {
        table.words[((row + 1) * ROW_WORDS + word) as usize]
    }

    #[test]
    fn arguments_in_one_buffer_share_its_cells() {
        let table = table(&[written(1, 0..4096), written(2, 0..64), written(1, 1024..2048)], &demand(2, GIB), 0);
        assert_eq!((table.cells, table.parts), (1024 + 16, 1));
        assert_eq!(word(&table, 0, FIRST_CELL), word(&table, 2, FIRST_CELL));
        assert_eq!(word(&table, 2, BYTES_TO_CELLS) as i64, -1024);
    }

    #[test]
    fn cells_keep_to_four_times_the_memory_and_to_the_device() {
        let bytes = [written(1, 0..GIB)];
        let first = table(&bytes, &demand(0, u64::MAX), 0);
        assert_eq!((first.cells * CELL_BYTES, first.parts), (4 * GIB, 2));
        assert_eq!(word(&table(&bytes, &demand(0, u64::MAX), 1), 0, BYTES_TO_CELLS), GIB / 2);
        assert_eq!(table(&bytes, &demand(0, u64::MAX), 2).cells, 0);
        assert_eq!(table(&bytes, &demand(2, GIB / 2), 0).parts, 4);
    }
}
