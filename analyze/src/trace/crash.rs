//! Where a replay crashed: in the driver's compiler, or in a kernel.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Ending;
use cltrace_proto::{Api, text};

use crate::source::symbol::demangled;

/// One line of a backtrace. Its texts are safe to print.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Empty for code that was made at run time.
    pub library: String,
    /// Empty where the library exports no name for the place.
    pub function: String,
    /// From the start of the function, or else of the library.
    pub offset: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Culprit {
    Compiler,
    Kernel,
}

/// Parts of the names of compilers' libraries, in lower case.
const COMPILERS: [&str; 9] = ["llvm", "clang", "nvvm", "ptxjit", "gpucomp", "libigc", "libigd", "comgr", "spirv"];
/// How the functions start that run a work-group on PoCL, and a work-item on Oclgrind.
const KERNEL_RUNNERS: [&str; 2] = ["_pocl_kernel_", "oclgrind::WorkItem::"];

/// What the driver printed, and the backtrace with the innermost frame first.
pub fn printed_and_backtrace(ending: &Ending) -> (&[u8], Vec<Frame>) {
    let heading = text::BACKTRACE_HEADING.as_bytes();
    let Some(start) = ending.stderr.windows(heading.len()).rposition(|part| part == heading) else {
        return (&ending.stderr, Vec::new());
    };
    let lines = ending.stderr[start + heading.len()..].split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    (&ending.stderr[..start], lines.map(|line| Frame::read(&text::line(line))).collect())
}

impl Frame {
    /// From `library(function+offset)[address]`, of which all but the address may be missing.
    fn read(line: &str) -> Self {
        let (library, rest) = line.split_once('(').unwrap_or_default();
        let (symbol, offset) = rest.split(')').next().and_then(|place| place.rsplit_once('+')).unwrap_or_default();
        Self { library: library.into(), function: demangled(symbol), offset: offset.into() }
    }

    pub fn describe(&self) -> String {
        let function: String = self.function.chars().take(120).collect();
        match (self.library.as_str(), function.as_str()) {
            ("", _) => "code that was made at run time".into(),
            (library, "") => format!("{library}+{}", self.offset),
            (library, function) => format!("{function}+{} in {library}", self.offset),
        }
    }

    /// An abort or a bad `memcpy` ends in the C library, whoever is at fault.
    pub fn is_in_c_library(&self) -> bool {
        ["libc.so", "libstdc++", "libgcc_s"].iter().any(|name| self.library.starts_with(name))
    }
}

/// `None` where the run's backtrace does not tell, as for a crash elsewhere in the driver.
pub fn culprit(run: &Trace) -> Option<Culprit> {
    let (_, frames) = printed_and_backtrace(run.ending()?);
    let is_building = run.summary().in_flight.iter().any(|call| Api::from_id(call.function).is_build());
    culprit_among(&frames, is_building)
}

fn culprit_among(frames: &[Frame], is_building: bool) -> Option<Culprit> {
    let runs_kernel = |frame: &Frame| KERNEL_RUNNERS.iter().any(|start| frame.function.starts_with(start));
    let compiles = |frame: &Frame| COMPILERS.iter().any(|part| frame.library.to_lowercase().contains(part));
    // A kernel that was launched earlier may crash while the host is in a build.
    if frames.iter().any(runs_kernel) {
        Some(Culprit::Kernel)
    } else if frames.iter().any(compiles) {
        Some(Culprit::Compiler)
    } else if frames.iter().any(|frame| frame.library.is_empty()) {
        Some(Culprit::Kernel)
    } else if is_building {
        Some(Culprit::Compiler)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames(lines: &str) -> Vec<Frame> {
        let stderr = format!("an assertion failed\n{}{lines}", text::BACKTRACE_HEADING).into();
        printed_and_backtrace(&Ending { stderr, ..Ending::default() }).1
    }

    #[test]
    fn frames_are_named_as_far_as_their_symbols_allow() {
        let frames =
            frames("libLLVM-15.so.1(_ZN4llvm5Value4dumpEv+0x1c)[0x7f01]\nlibpocl.so.2(+0x99)[0x7f02]\n[0x7f03]\n");
        let described: Vec<_> = frames.iter().map(Frame::describe).collect();
        let expected =
            ["llvm::Value::dump+0x1c in libLLVM-15.so.1", "libpocl.so.2+0x99", "code that was made at run time"];
        assert_eq!(described, expected);
    }

    #[test]
    fn a_crash_is_blamed_only_where_its_backtrace_tells() {
        let culprit = |lines, is_building| culprit_among(&frames(lines), is_building);
        assert_eq!(culprit("libc.so.6(abort+0x1)[0x1]\nlibLLVM-15.so(+0x2)[0x2]", false), Some(Culprit::Compiler));
        assert_eq!(culprit("k.so(_pocl_kernel_k_workgroup+0x2)[0x2]", true), Some(Culprit::Kernel));
        assert_eq!(culprit("libc.so.6(memcpy+0x1)[0x1]\n[0x2]", true), Some(Culprit::Kernel));
        assert_eq!(culprit("libdriver.so(+0x1)[0x1]", true), Some(Culprit::Compiler));
        assert_eq!(culprit("libdriver.so(+0x1)[0x1]", false), None);
    }
}
