//! Opens a trace, reads all of it, and shows, checks and compares it.

#![no_main]

use std::io::Write;

use cltrace_analyze::{check, diff, show};
use cltrace_proto::file::{MAGIC, Trace};
use cltrace_proto::state::State;

fn open(bytes: &[u8]) -> Option<Trace> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Trace::from_file(file).ok()
}

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, max_size: usize, seed: u32| {
    cltrace_fuzz::mutate(bytes, size, max_size, seed)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = if bytes.starts_with(MAGIC) { bytes.to_vec() } else { cltrace_fuzz::frame(bytes) };
    let Some(trace) = open(&file) else { return };
    let mut state = State::default();
    let mut contents = trace.contents();
    for call in trace.calls() {
        assert!(!show::call(&trace, &state, &call).contains('\x1b'));
        call.data.iter().for_each(|data| drop(contents.read_range(data.payload(), 0..1 << 20)));
        state.apply(&call);
    }
    trace.summary();
    let mut skimmed = trace.calls();
    for call in trace.calls() {
        let Some(outline) = skimmed.peek() else {
            skimmed.next();
            continue;
        };
        assert_eq!((outline.function, outline.number, outline.origin), (call.function, call.number, call.origin));
        assert!(call.succeeded() && call.data.is_empty());
        skimmed.pass_over(outline);
    }
    let found = check::check(&trace, None).unwrap();
    for finding in found.findings.iter().chain(&found.notes) {
        assert!(
            !finding.details.iter().chain(&finding.hint).chain([&finding.message]).any(|text| text.contains('\x1b'))
        );
    }
    // Against a twin whose calls fail and whose chunks differ, so that there is something to tell.
    let Ok(mut twin) = <cltrace_proto::schema::Trace as prost::Message>::decode(bytes) else { return };
    twin.chunks.iter_mut().for_each(|chunk| chunk.data.reverse());
    for call in &mut twin.calls {
        call.data
            .iter_mut()
            .filter(|data| data.is_result())
            .flat_map(|data| &mut data.payload)
            .for_each(|p| p.hashes.fill(1));
        call.status = call.status.map(|status| if call.duration % 32 == 0 { -5 } else { status });
    }
    if let Some(twin) = open(&cltrace_fuzz::frame(&prost::Message::encode_to_vec(&twin))) {
        drop(diff::diff(&trace, &twin, &diff::Options::default()));
    }
});
