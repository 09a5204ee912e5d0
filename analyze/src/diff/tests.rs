//! Property tests of the whole comparison, on pairs of traces in which one kernel leaves one result.

use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{Ending, Header, KernelInfo};
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Value};
use half::f16;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::{Comparison, Options, diff};
use crate::show::Scalar::{self, *};

/// A type, with the offsets that OpenCL C gives its scalars.
#[derive(Clone, Copy, Debug)]
struct Declared {
    source: &'static str,
    size: usize,
    scalars: &'static [(usize, Scalar)],
}

const fn declared(source: &'static str, size: usize, scalars: &'static [(usize, Scalar)]) -> Declared {
    Declared { source, size, scalars }
}

const TYPES: [Declared; 16] = [
    declared("uchar", 1, &[(0, Uchar)]),
    declared("short2", 4, &[(0, Short), (2, Short)]),
    declared("int", 4, &[(0, Int)]),
    declared("ulong", 8, &[(0, Ulong)]),
    declared("half", 2, &[(0, Half)]),
    declared("float", 4, &[(0, Float)]),
    declared("float3", 16, &[(0, Float), (4, Float), (8, Float)]),
    declared("double", 8, &[(0, Double)]),
    declared("struct { uchar r, g, b, a; }", 4, &[(0, Uchar), (1, Uchar), (2, Uchar), (3, Uchar)]),
    declared("struct { float x[2]; int id; }", 12, &[(0, Float), (4, Float), (8, Int)]),
    declared("struct { char c; struct { double d; float f; } inner; }", 24, &[(0, Char), (8, Double), (16, Float)]),
    declared("struct __attribute__((packed)) { char c; float f; short s; }", 7, &[(0, Char), (1, Float), (5, Short)]),
    declared("union { float f; uint bits; }", 4, &[(0, Uint)]),
    declared(
        "union { struct { float x, y; } __attribute__((aligned(2 * sizeof(float)))); float2 v; }",
        8,
        &[(0, Float), (4, Float)],
    ),
    declared("struct { enum { A, B, COUNT } kind; half x[COUNT]; }", 8, &[(0, Int), (4, Half), (6, Half)]),
    // Its layout is not worked out, so nothing in it is known to be a float.
    declared("struct { float x[(int)1.5f]; }", 4, &[(0, Uint)]),
];

/// How the floats of a result are spread.
#[derive(Clone, Copy, Debug)]
enum Spread {
    AboutOne,
    BothSigns,
    ManyMagnitudes,
    MostlySentinels,
    MostlyLarge,
    MostlyZeros,
}

const SPREADS: [Spread; 6] = [
    Spread::AboutOne,
    Spread::BothSigns,
    Spread::ManyMagnitudes,
    Spread::MostlySentinels,
    Spread::MostlyLarge,
    Spread::MostlyZeros,
];

fn largest(scalar: Scalar) -> f64 {
    match scalar {
        Half => f16::MAX.to_f64(),
        Float => f32::MAX.into(),
        _ => f64::MAX,
    }
}

fn random_float(random: &mut TestRng, scalar: Scalar, spread: Spread) -> f64 {
    let about_one: f64 = random.random_range(1.0..2.0);
    let is_common = random.random_bool(0.8);
    let decades = if scalar == Half { 3.0 } else { 12.0 };
    match spread {
        Spread::BothSigns => random.random_range(0.01..1.0) * if random.random() { 1.0 } else { -1.0 },
        Spread::ManyMagnitudes => 10f64.powf(random.random_range(-decades..decades)),
        Spread::MostlySentinels if is_common => largest(scalar),
        Spread::MostlyLarge if is_common => about_one * 10f64.powf(decades),
        Spread::MostlyZeros if is_common => 0.0,
        _ => about_one,
    }
}

fn float_bits(scalar: Scalar, value: f64) -> u64 {
    match scalar {
        Half => f16::from_f64(value).to_bits().into(),
        Float => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

fn put(bytes: &mut [u8], at: usize, scalar: Scalar, bits: u64) {
    bytes[at..at + scalar.size()].copy_from_slice(&bits.to_le_bytes()[..scalar.size()]);
}

/// The offset and type of every scalar of an array.
fn scalars(of: Declared, count: usize) -> Vec<(usize, Scalar)> {
    let of_item = |item: usize| of.scalars.iter().map(move |&(offset, scalar)| (item * of.size + offset, scalar));
    (0..count).flat_map(of_item).collect()
}

/// Two results that differ only as they may: in padding, and by up to `ulps` in floats.
fn rounded_twins(random: &mut TestRng, of: Declared, count: usize, spread: Spread, ulps: u64) -> [Vec<u8>; 2] {
    let mut first = vec![0x11; count * of.size];
    let mut second = vec![0xee; count * of.size];
    for (at, scalar) in scalars(of, count) {
        if !scalar.is_float() {
            // These bytes would pass for a float near 1.
            let bits = 0x3ff0_0000_3f80_0000 + random.random_range(0..100);
            put(&mut first, at, scalar, bits);
            put(&mut second, at, scalar, bits);
            continue;
        }
        let value = random_float(random, scalar, spread);
        let bits = float_bits(scalar, value);
        let ulps = match scalar {
            _ if value == 0.0 || value == largest(scalar) => 0,
            Half => ulps.min(4),
            _ => ulps,
        };
        put(&mut first, at, scalar, bits);
        put(&mut second, at, scalar, bits - ulps + random.random_range(0..=2 * ulps));
    }
    [first, second]
}

/// A capture in which a kernel with a pointer to this type runs, and the host reads `result` from `offset`.
fn capture(type_source: &str, offset: usize, result: &[u8]) -> Trace {
    let file = tempfile::tempfile().unwrap();
    let mut writer = Writer::new(file.try_clone().unwrap(), Header::new(b"test"), Effort::Scratch);
    let [program, kernel, mem] = [Kind::Program, Kind::Kernel, Kind::Mem].map(|kind| Id::new(kind, 1));
    let number = |value: usize| Value::of_number(value as u64);
    let source = format!("typedef {type_source} T; kernel void k(global T *out) {{}}");
    let mut calls = [
        Call::with(Api::clCreateProgramWithSource, [(Param::sources, Value::of_strings(vec![source.into()]))]),
        Call::with(Api::clCreateKernel, [(Param::program, Value::of_object(program))]),
        Call::with(Api::clCreateBuffer, [(Param::size, number(offset + result.len()))]),
        Call::with(
            Api::clSetKernelArg,
            [(Param::kernel, Value::of_object(kernel)), (Param::value, Value::of_object(mem))],
        ),
        Call::with(Api::clEnqueueTask, [(Param::kernel, Value::of_object(kernel))]),
        Call::with(Api::clEnqueueReadBuffer, [(Param::offset, number(offset)), (Param::size, number(result.len()))]),
    ];
    calls[0].result = program.0;
    calls[1].result = kernel.0;
    let info = KernelInfo { kernel: kernel.0, name: b"k".into(), parameter_count: 1, ..KernelInfo::default() };
    calls[1].facts_mut().kernels.push(info);
    calls[2].result = mem.0;
    calls[5].set(Param::mem, Value::of_object(mem));
    calls[5].data.push(Data::new(DataKind::Output, mem, offset as u64, writer.payload(result).unwrap()));
    for call in &calls {
        writer.call(call).unwrap();
    }
    writer.finish(Ending { how: How::Exited.into(), ..Ending::default() }).unwrap();
    Trace::from_file(file).unwrap()
}

fn compared(type_source: &str, offset: usize, results: &[Vec<u8>; 2]) -> Comparison {
    let [first, second] = results.each_ref().map(|result| capture(type_source, offset, &result[offset..]));
    diff(&first, &second, &Options::default()).unwrap()
}

/// Sums of terms of both signs, added forwards and backwards.
fn sums_in_two_orders(random: &mut TestRng, count: usize, length: usize) -> [Vec<f32>; 2] {
    let mut sums = [Vec::new(), Vec::new()];
    for _ in 0..count {
        let terms: Vec<f32> = (0..length).map(|_| random.random_range(-1.0..1.0) / 3.0).collect();
        sums[0].push(terms.iter().sum());
        sums[1].push(terms.iter().rev().sum());
    }
    sums
}

fn as_bytes(results: &[Vec<f32>; 2]) -> [Vec<u8>; 2] {
    results.each_ref().map(|values| values.iter().flat_map(|value| value.to_le_bytes()).collect())
}

fn generator(seed: [u8; 16]) -> TestRng {
    TestRng::from_seed(RngAlgorithm::XorShift, &seed)
}

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

/// Most results are small, and some take several chunks.
fn counts() -> impl Strategy<Value = usize> {
    prop_oneof![4 => 1..8usize, 4 => 8..600usize, 1 => 9_000..20_000usize]
}

proptest! {
    #![proptest_config(config(300))]

    #[test]
    fn one_wrong_value_is_found_among_rounded_ones(
        of in prop::sample::select(&TYPES[..]),
        spread in prop::sample::select(&SPREADS[..]),
        count in counts(),
        ulps in prop::sample::select(&[0u64, 1, 16][..]),
        seed: [u8; 16],
    ) {
        let random = &mut generator(seed);
        let mut results = rounded_twins(random, of, count, spread, ulps);
        let all = scalars(of, count);
        let (at, scalar) = all[random.random_range(0..all.len())];
        if scalar.is_float() {
            let right = random_float(random, scalar, Spread::BothSigns);
            let wrong = [right * 1.02, -right, 0.0, f64::NAN, f64::INFINITY][random.random_range(0..5)];
            put(&mut results[0], at, scalar, float_bits(scalar, right));
            put(&mut results[1], at, scalar, float_bits(scalar, wrong));
        } else {
            results[1][at] ^= 1;
        }
        let comparison = compared(of.source, random.random_range(0..=at / of.size) * of.size, &results);
        prop_assert_eq!(comparison.findings.exit_status(), 1);
        prop_assert_eq!(comparison.differences[0].data().unwrap().tally.differing, 1);
    }

    #[test]
    fn legal_rounding_is_never_a_difference(
        of in prop::sample::select(&TYPES[..]),
        spread in prop::sample::select(&SPREADS[..]),
        count in counts(),
        ulps in 1..=16u64,
        seed: [u8; 16],
    ) {
        let random = &mut generator(seed);
        let results = rounded_twins(random, of, count, spread, ulps);
        let all = scalars(of, count);
        // A read may start at any field.
        let (offset, _) = all[random.random_range(0..all.len().min(8))];
        let comparison = compared(of.source, offset, &results);
        prop_assert_eq!(comparison.findings.findings, []);
        prop_assert_eq!(comparison.results, 1);
    }
}

proptest! {
    #![proptest_config(config(12))]

    #[test]
    fn sums_in_another_order_agree_until_one_is_wrong(count in 4000..20_000usize, length in 16..64usize, seed: [u8; 16]) {
        let random = &mut generator(seed);
        let mut sums = sums_in_two_orders(random, count, length);
        let comparison = compared("float", 0, &as_bytes(&sums));
        prop_assert_eq!(comparison.findings.findings, []);

        sums[1][random.random_range(0..count)] += 0.001;
        let comparison = compared("float", 0, &as_bytes(&sums));
        prop_assert_eq!(comparison.differences[0].data().unwrap().tally.differing, 1);
    }
}

#[test]
fn fields_that_change_records_are_no_reordering() {
    let is_reordering = |second: [f32; 4]| {
        let results = as_bytes(&[vec![1.0, 2.0, 3.0, 4.0], second.into()]);
        compared("struct { float key, value; }", 0, &results).differences[0].data().unwrap().tally.is_reordering()
    };
    assert!(is_reordering([3.0, 4.0, 1.0, 2.0]));
    assert!(!is_reordering([1.0, 4.0, 3.0, 2.0]));
}
