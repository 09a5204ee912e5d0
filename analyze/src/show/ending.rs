//! How a process ended, in words.

use cltrace_proto::schema::Ending;
use cltrace_proto::schema::ending::How;
use cltrace_proto::text;

/// Linux's name for a signal.
pub fn signal_name(signal: i64) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
                         TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = usize::try_from(signal.saturating_sub(1)).ok().and_then(|index| NAMES.split(' ').nth(index));
    name.map_or_else(|| format!("signal {signal}"), |name| format!("SIG{name}"))
}

/// Nanoseconds in the unit that suits them.
pub fn duration(nanoseconds: u64) -> String {
    for (scale, unit) in [(1e9, "s"), (1e6, "ms"), (1e3, "µs")] {
        if nanoseconds as f64 >= scale {
            return format!("{:.1} {unit}", nanoseconds as f64 / scale);
        }
    }
    format!("{nanoseconds} ns")
}

/// What follows "the process": `exited with status 0`, `was ended by SIGSEGV`.
pub fn ending(ending: &Ending) -> String {
    match ending.how() {
        How::Unknown => "ended unseen".into(),
        How::Exited => format!("exited with status {}", ending.code),
        How::Signalled => format!("was ended by {}", signal_name(ending.code)),
        How::Hung => format!("made no progress for {}", duration((ending.code as u64).saturating_mul(1_000_000))),
        How::Stopped => format!("ran on after recording stopped: {}", text::line(ending.reason.as_bytes())),
    }
}
