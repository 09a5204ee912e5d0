//! Parses any text as OpenCL C and adds checks to it, and reads it as a build log.
//! What follows a NUL byte is the build options.

#![no_main]

use cltrace_analyze::sanitize::source_with_checks;
use cltrace_analyze::source::{BuildError, Unit, functions, parse};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let unit = Unit::of_text(parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    parse(&unit);
    source_with_checks(&unit).ok();
    assert!(functions(unit.source).iter().all(|function| unit.source.get(function.range.clone()).is_some()));
    BuildError::first_in(unit.source).and_then(|error| error.line(&unit));
});
