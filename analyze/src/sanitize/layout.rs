//! The numbers that the host and the checks on the device share. runtime/ has each as `CLT_` and its name.

macro_rules! shared {
    ($($(#[$comment:meta])* $name:ident = $value:expr;)*) => {
        $($(#[$comment])* pub const $name: u64 = $value;)*
        const ALL: &[(&str, u64)] = &[$((stringify!($name), $name)),*];
    };
}

shared! {
    // The log is a header and twice `SLOTS` records, each of `RECORD_WORDS` words of 32 bits.
    RECORD_WORDS = 12;
    SLOTS = 127;
    /// How many slots a report tries before it is dropped.
    TRIES = 24;

    // The words of the header.
    LOG_IS_FULL = 0;
    TOO_MANY_BARRIERS = 1;
    LACKS_CELLS = 2;
    GAVE_UP_WAITING = 3;
    UNKNOWN_MEMORY = 4;
    ENDED_A_LOOP = 5;

    // The kinds of report. The first ones tell where an undefined value comes from, in case it is used.
    UNWRITTEN = 1;
    STORED = 2;
    OPERANDS = 3;
    FIRST_FAULT = 4;
    DIVERGENCE = 4;
    OUT_OF_BOUNDS = 5;
    STRAY = 6;
    MISALIGNED = 7;
    ENDED = 8;
    RACE = 9;
    SPIN = 10;
    OTHER_TYPE = 11;
    AGAINST_FLAGS = 12;
    UNDEFINED = 13;
    USED = 14;
    /// The driver has ended a loop before its condition said so.
    LOOP_CUT = 15;
    COPY_PENDING = 16;
    OUTSIDE_MEMBER = 17;

    /// A site is passed with its number in the low bits, and its short number for cells above them.
    SITE_BITS = 21;
    SITE_MASK = (1 << SITE_BITS) - 1;
    /// In a poison, this stands for all sites whose numbers do not fit.
    NO_ORIGIN = 0x7fff;

    // The fields of a cell.
    WHO_SHIFT = 0;
    WHO_MASK = (1 << 24) - 1;
    EPOCH_SHIFT = 24;
    EPOCH_MASK = (1 << 12) - 1;
    PLACE_SHIFT = 36;
    PLACE_MASK = (1 << 11) - 1;
    HASH_SHIFT = 47;
    HASH_MASK = (1 << 6) - 1;
    /// A cell counts only in the launch whose tag it has, so cells are cleared only when the tags start again.
    TAG_SHIFT = 53;
    TAG_MASK = (1 << 6) - 1;
    KIND_SHIFT = 59;
    KIND_MASK = 3;
    /// In a cell of global memory: the group wrote here before its last barrier.
    GROUP_WROTE = 1 << 63;
    /// In a cell: an access that races only with a plain store. See `IS_LENIENT`.
    LENIENT = 0;
    READ = 1;
    WRITE = 2;
    ATOMIC = 3;

    // What a granule of local memory holds.
    DEFINED = 0;
    NEVER_WRITTEN = 1;
    COPIED = 2;
    COMPUTED = 3;

    // The flags of objects and accesses. The low three bits are an access's alignment.
    IN_GLOBAL = 1 << 3;
    IN_LOCAL = 1 << 4;
    READ_ONLY = 1 << 5;
    WRITE_ONLY = 1 << 6;
    ONLY_BOUNDS = 1 << 7;
    /// The scalar type, where it bears on aliasing.
    TYPE_SHIFT = 8;
    TYPE_MASK = 15 << TYPE_SHIFT;
    HAS_ENDED = 1 << 12;
    /// A volatile read, or an atomic operation that does not count. Kernels look at a value before they try to swap it
    /// or to raise it, and a stale one does no harm there.
    IS_LENIENT = 1 << 13;

    // A launch's table has words of 64 bits: this header, a row for each parameter, and one for each allocation.
    LOCAL_CELLS = 0;
    GROUPS_AT_ONCE = 1;
    FIRST_GROUP = 2;
    GROUPS_IN_ALL = 3;
    ALLOCATIONS_AT = 4;
    ALLOCATION_COUNT = 5;
    KNOWS_ALL_MEMORY = 6;
    ZERO = 7;
    /// The first cell of the program's own variables in global memory, or `NONE`.
    VARIABLE_CELLS = 8;
    ROW_WORDS = 9;

    // The words of a row. A sampler has its flags in the first.
    BYTES_BEFORE = 0;
    SIZE = 1;
    FLAGS = 2;
    UNWRITTEN_AT = 3;
    FIRST_CELL = 4;
    CELL_COUNT = 5;
    BYTES_TO_CELLS = 6;
    /// Only in the row of an allocation.
    ADDRESS_OF_ROW = 7;
    SHIFT = 8;
    NONE = u64::MAX;
    /// Each variable of the program gets so many cells.
    CELLS_A_VARIABLE = 4096;

    // Why a sampler does not fit a read.
    REPEATS_UNNORMALISED = 1;
    NEEDS_FLOAT_COORDINATES = 2;
    FILTERS_INTEGERS = 3;

    /// A private variable with more granules than this is not checked for use before it is set.
    MAX_MARKS = 512;
    /// A wait of so many rounds is reported.
    LONG_WAIT = 64;
    /// A wait of so many rounds is ended.
    ENDLESS_WAIT = 1 << 22;
    /// So many rounds after a fault, loops are ended.
    ENDLESS_ASTRAY = 1 << 15;
}

const RUNTIME: &str = concat!(
    include_str!("runtime/base.cl"),
    include_str!("runtime/values.cl"),
    include_str!("runtime/races.cl"),
    include_str!("runtime/objects.cl"),
    include_str!("runtime/accesses.cl"),
    include_str!("runtime/order.cl"),
    include_str!("runtime/images.cl"),
);

pub const LOG_BYTES: u64 = 4 * RECORD_WORDS * (1 + 2 * SLOTS);

/// The checks as OpenCL C, with these of its switches set.
pub fn runtime(switches: [(&'static str, bool); 5]) -> String {
    let switches = switches.map(|(name, is_set)| (name, u64::from(is_set)));
    let mut text = String::new();
    for (name, value) in ALL.iter().chain(&switches) {
        text += &format!("#define CLT_{name} {value}{}\n", if *value > u32::MAX.into() { "UL" } else { "u" });
    }
    text + crate::source::added_code::ADDRESSES + RUNTIME
}
