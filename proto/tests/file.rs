//! Properties of the trace file: what is written is read, and damage never passes for a whole trace.

use std::io::Write;

use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{Ending, Header};
use cltrace_proto::{Api, Call, Data, Id, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// A call, the contents that it carries, and whether a frame ends after it.
type Step = (Call, Vec<u8>, bool);
/// A call, and its contents where those can be read.
type Read = (Call, Option<Vec<u8>>);

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![
        Just(Value::NULL),
        any::<u64>().prop_map(Value::of_number),
        any::<u64>().prop_map(|id| Value::of_object(Id(id))),
        vec(any::<u64>(), 0..4).prop_map(Value::of_numbers),
        vec(any::<u8>(), 0..40).prop_map(Value::of_bytes),
    ]
}

/// Noise, repeats, and ramps that cross chunks and call for the filters.
fn contents() -> impl Strategy<Value = Vec<u8>> {
    let ramp = |(length, step): (usize, u32)| {
        (0u32..).flat_map(|index| index.wrapping_mul(step).to_le_bytes()).take(length).collect()
    };
    prop_oneof![6 => vec(any::<u8>(), 0..100), 1 => (0..140_000usize, select(vec![0, 1, 77_777])).prop_map(ramp)]
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let call = select(Api::ALL).prop_flat_map(|api| {
        let parts = (vec(value(), api.parameters().len()), prop::option::of(-70..1), 0..3u32, any::<u32>());
        parts.prop_map(move |(arguments, status, thread, start)| Call {
            function: api as u32,
            arguments,
            status,
            thread,
            start: start.into(),
            ..Call::default()
        })
    });
    vec((call, contents(), any::<bool>()), 0..12)
}

fn write(steps: &[Step]) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::new(file.reopen().unwrap(), Header::new(b"test"), Effort::Quick);
    for (call, contents, ends_frame) in steps {
        let data = vec![Data::new(DataKind::Input, Id::NULL, 0, writer.payload(contents).unwrap())];
        writer.call(&Call { data, ..call.clone() }).unwrap();
        if *ends_frame {
            writer.flush().unwrap();
        }
    }
    writer.finish(Ending::default()).unwrap();
    std::fs::read(file.path()).unwrap()
}

/// The calls, and whether the file claims to be whole.
fn read(bytes: &[u8]) -> (Vec<Read>, bool) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    let Ok(trace) = Trace::from_file(file) else { return (Vec::new(), false) };
    let mut contents = trace.contents();
    let with_contents = |call: Call| {
        let bytes = contents.read(call.data[0].payload()).ok();
        (Call { data: Vec::new(), number: 0, gap: 0, ..call }, bytes)
    };
    (trace.calls().map(with_contents).collect(), trace.shortfall().is_none())
}

fn as_written(steps: &[Step]) -> Vec<Read> {
    steps.iter().map(|(call, contents, _)| (call.clone(), Some(contents.clone()))).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn what_is_written_is_read(steps in steps()) {
        prop_assert_eq!(read(&write(&steps)), (as_written(&steps), true));
    }

    #[test]
    fn a_file_cut_anywhere_gives_its_first_calls_and_is_not_whole(steps in steps(), cuts in vec(any::<Index>(), 8)) {
        let bytes = write(&steps);
        for cut in cuts {
            let (calls, is_whole) = read(&bytes[..cut.index(bytes.len())]);
            prop_assert!(!is_whole && as_written(&steps).starts_with(&calls));
        }
    }

    #[test]
    fn a_changed_byte_gives_no_wrong_call_and_is_noticed(steps in steps(), flips in vec((any::<Index>(), 1..=255u8), 8)) {
        let bytes = write(&steps);
        let written = as_written(&steps);
        for (place, bits) in flips {
            let mut changed = bytes.clone();
            *place.get_mut(&mut changed) ^= bits;
            let (calls, is_whole) = read(&changed);
            prop_assert!(!is_whole && calls.len() <= written.len());
            for (got, wanted) in calls.iter().zip(&written) {
                prop_assert!(got.0 == wanted.0 && (got.1.is_none() || got.1 == wanted.1));
            }
        }
    }
}
