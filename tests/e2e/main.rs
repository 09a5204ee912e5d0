//! Tests of the `cltrace` binary on real drivers. `scripts/test` installs what they need.

mod browser;
mod harness;

mod archives;
mod capture;
mod check;
mod diff;
mod doctor;
mod explain;
mod explain_scope;
mod export;
mod faults;
mod follow;
mod hazards;
mod inspect;
mod machine_faults;
mod outputs;
mod page;
mod piglit;
mod profile;
mod redact;
mod reduce;
mod replay;
mod report;
mod sanitize;
mod shrink;
mod standard;
mod systems;
mod trace_names;
mod unchanged;
mod untrusted;
mod values;
mod verdicts;
mod view;
