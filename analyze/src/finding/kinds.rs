//! The table of every kind of finding and note. Each has a row in docs/findings.md, under the heading of its class.

use Class::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Class {
    /// The device lacks a feature, or the program passes one of its limits.
    Limit,
    /// The host uses the API wrongly.
    Misuse,
    /// A kernel does what OpenCL C leaves undefined.
    Kernel,
    /// Drivers compute otherwise, by right or by a fault; and what `explain` could not decide.
    Arithmetic,
    /// Two runs differ.
    Difference,
    /// The machine's drivers or loader are not set up right.
    SetUp,
}

impl Class {
    /// Its heading in docs/findings.md.
    pub fn heading(self) -> &'static str {
        match self {
            Limit => "Limits and features",
            Misuse => "Misuse of the API",
            Kernel => "Faults in kernels",
            Arithmetic => "Arithmetic and drivers",
            Difference => "Differences between runs",
            SetUp => "The machine's set-up",
        }
    }
}

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Kind {
    pub name: &'static str,
    pub class: Class,
    /// It is undefined behaviour, so later results may be wrong for no other reason.
    pub spoils_results: bool,
}

const fn kind(name: &'static str, class: Class) -> Kind {
    Kind { name, class, spoils_results: false }
}

const fn spoiling(name: &'static str, class: Class) -> Kind {
    Kind { name, class, spoils_results: true }
}

pub const TABLE: &[Kind] = &[
    kind("allocation-too-large", Limit),
    kind("api-too-new", Limit),
    kind("arguments-too-large", Limit),
    kind("build-option-unsupported", Limit),
    kind("constant-buffer-too-large", Limit),
    kind("doubles-unsupported", Limit),
    kind("extension-missing", Limit),
    kind("feature-unsupported", Limit),
    kind("foreign-binary", Limit),
    kind("generic-address-space", Limit),
    kind("global-size-not-divisible", Limit),
    kind("image-format-unsupported", Limit),
    kind("image-too-large", Limit),
    kind("language-too-new", Limit),
    kind("local-memory-too-large", Limit),
    kind("private-memory-too-large", Limit),
    kind("sub-buffer-misaligned", Limit),
    kind("too-many-constant-arguments", Limit),
    kind("work-group-too-large", Limit),
    kind("access-against-flags", Misuse),
    kind("aliased-arguments", Misuse),
    kind("argument-invalid", Misuse),
    kind("argument-unset", Misuse),
    kind("argument-wrong-size", Misuse),
    kind("blocking-in-callback", Misuse),
    kind("build-failed", Misuse),
    kind("call-failed", Misuse),
    kind("context-mismatch", Misuse),
    kind("copy-overlap", Misuse),
    spoiling("freed-while-in-use", Misuse),
    kind("global-size-invalid", Misuse),
    kind("growing-leak", Misuse),
    spoiling("host-memory-changed", Misuse),
    spoiling("host-pointer-changed", Misuse),
    kind("host-pointer-not-mapped", Misuse),
    kind("ignored-error", Misuse),
    spoiling("image-read-and-written", Misuse),
    kind("kernel-not-found", Misuse),
    spoiling("kernel-shared-by-threads", Misuse),
    kind("leak", Misuse),
    kind("left-out", Misuse),
    kind("mappings-overlap", Misuse),
    kind("out-of-range", Misuse),
    kind("pointer-invalid", Misuse),
    kind("profiling-unavailable", Misuse),
    spoiling("queue-not-flushed", Misuse),
    kind("read-never-awaited", Misuse),
    kind("released-before-user-event", Misuse),
    kind("struct-size-differs", Misuse),
    spoiling("svm-not-mapped", Misuse),
    spoiling("unordered-commands", Misuse),
    spoiling("use-after-release", Misuse),
    spoiling("used-while-mapped", Misuse),
    spoiling("user-event-never-set", Misuse),
    kind("work-group-not-as-required", Misuse),
    spoiling("out-of-bounds-read", Kernel),
    spoiling("out-of-bounds-write", Kernel),
    spoiling("uninitialised-read", Kernel),
    spoiling("uninitialised-local-memory", Kernel),
    spoiling("uninitialised-variable", Kernel),
    spoiling("barrier-divergence", Kernel),
    spoiling("data-race", Kernel),
    spoiling("misaligned-access", Kernel),
    spoiling("invalid-operation", Kernel),
    spoiling("out-of-bounds-index", Kernel),
    spoiling("dangling-pointer", Kernel),
    spoiling("strict-aliasing", Kernel),
    spoiling("spin-wait", Kernel),
    spoiling("missing-return", Kernel),
    spoiling("image-type-mismatch", Kernel),
    spoiling("sampler-invalid", Kernel),
    kind("signed-overflow", Kernel),
    kind("builtin-out-of-domain", Kernel),
    kind("division-by-zero", Kernel),
    kind("first-nan", Kernel),
    kind("first-infinity", Kernel),
    kind("work-group-size-assumed", Kernel),
    kind("atomic-order", Kernel),
    kind("result-varies", Kernel),
    kind("conversion-out-of-range", Arithmetic),
    kind("mul24-out-of-range", Arithmetic),
    kind("native-precision", Arithmetic),
    kind("fast-math", Arithmetic),
    kind("fp-contraction", Arithmetic),
    kind("rounding-tie", Arithmetic),
    kind("rounding-differs", Arithmetic),
    kind("optimisation-changes-result", Arithmetic),
    kind("other-code-path", Arithmetic),
    kind("device-dependent-code", Arithmetic),
    kind("driver-fault", Arithmetic),
    kind("cause-unknown", Arithmetic),
    kind("budget-spent", Arithmetic),
    kind("too-large-to-experiment", Arithmetic),
    kind("oclgrind-absent", Arithmetic),
    kind("not-checked", Arithmetic),
    kind("checks-change-results", Arithmetic),
    kind("status-differs", Difference),
    kind("data-differs", Difference),
    kind("printf-differs", Difference),
    kind("calls-differ", Difference),
    kind("crash", Difference),
    kind("hang", Difference),
    kind("adapted", Difference),
    kind("other-driver", Difference),
    kind("cached-binary", Difference),
    kind("within-tolerance", Difference),
    kind("reordered", Difference),
    kind("query-differs", Difference),
    kind("recording-crashed", Difference),
    kind("snapshot-reference", Difference),
    kind("more-differences", Difference),
    kind("unwritten", Difference),
    kind("not-compared", Difference),
    kind("loader-missing", SetUp),
    kind("loader-broken", SetUp),
    kind("loader-without-layers", SetUp),
    kind("loader-bypassed", SetUp),
    kind("no-driver", SetUp),
    kind("icd-file-malformed", SetUp),
    kind("driver-library-missing", SetUp),
    kind("driver-dependency-missing", SetUp),
    kind("driver-wrong-architecture", SetUp),
    kind("driver-unusable", SetUp),
    kind("driver-crashes", SetUp),
    kind("driver-hangs", SetUp),
    kind("driver-without-devices", SetUp),
    kind("driver-not-examined", SetUp),
    kind("driver-unregistered", SetUp),
    kind("driver-registered-twice", SetUp),
    kind("driver-shadowed", SetUp),
    kind("device-hidden", SetUp),
    kind("stale-variable", SetUp),
    kind("variable-ignored", SetUp),
    kind("kernel-does-not-run", SetUp),
    kind("capture-fails", SetUp),
    kind("replay-fails", SetUp),
];

pub const NAMES: [&str; TABLE.len()] = {
    let mut names = [""; TABLE.len()];
    let mut index = 0;
    while index < TABLE.len() {
        names[index] = TABLE[index].name;
        index += 1;
    }
    names
};
