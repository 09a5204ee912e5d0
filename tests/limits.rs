//! The machine's own limits, for the benchmark: a clock read, copying, hashing, compressing and writing a file.
//! Given a trace, it prints the seconds that decompressing its contents takes.

use std::hint::black_box;
use std::io::Write;
use std::time::Instant;

use cltrace_proto::file::Trace;
use cltrace_proto::payload::{CHUNK_BYTES, hash};

const BYTES: usize = 64 << 20;

fn fastest(mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let started = Instant::now();
        work();
        started.elapsed().as_secs_f64()
    };
    (0..5).map(time).fold(f64::MAX, f64::min)
}

fn main() -> anyhow::Result<()> {
    if let Some(path) = std::env::args_os().nth(1) {
        let trace = Trace::open(path.as_ref())?;
        let started = Instant::now();
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut contents = trace.contents();
        for call in trace.calls() {
            for payload in call.data.iter().filter(|data| !data.is_result()).map(|data| data.payload()) {
                for (index, number) in payload.chunks().enumerate() {
                    contents.read_chunk(
                        number,
                        &mut chunk[..CHUNK_BYTES.min(payload.size as usize - index * CHUNK_BYTES)],
                    )?;
                }
            }
        }
        println!("{}", started.elapsed().as_secs_f64());
        return Ok(());
    }
    let smooth: Vec<u8> = (0..BYTES / 4).flat_map(|index| (index as f32 * 1e-3).sin().to_le_bytes()).collect();
    let mut copy = vec![1; BYTES];
    let clock = fastest(|| {
        for _ in 0..1_000_000 {
            black_box(Instant::now());
        }
    }) * 1e3;
    let copying = fastest(|| black_box(&mut copy).copy_from_slice(&smooth));
    let hashing = fastest(|| {
        for page in smooth.chunks(4096) {
            black_box(hash(page));
        }
    });
    let compressing = fastest(|| {
        for part in smooth.chunks(1 << 20) {
            black_box(zstd::bulk::compress_to_buffer(part, &mut copy[..], 1)).ok();
        }
    });
    let mut file = tempfile::tempfile_in(".")?;
    let started = Instant::now();
    (0..8).try_for_each(|_| smooth.chunks(1 << 20).try_for_each(|part| file.write_all(part)))?;
    let writing = started.elapsed().as_secs_f64() / 8.0;
    let rate = |seconds: f64| BYTES as f64 / seconds / 1e9;
    println!(
        "{}",
        serde_json::json!({ "clock_ns": clock, "copy": rate(copying), "hash": rate(hashing), "zstd": rate(compressing),
            "write": rate(writing) })
    );
    Ok(())
}
