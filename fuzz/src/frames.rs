//! Wraps any bytes in frames with true checksums, so that they reach the code behind those.

use cltrace_proto::FORMAT_VERSION;
use cltrace_proto::file::MAGIC;
use prost::encoding::decode_varint;
use twox_hash::XxHash3_64;

/// The number and bytes of the next field. What is no field goes into a frame of calls.
fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let mut rest = Some(*message).filter(|message| !message.is_empty())?;
    let head = decode_varint(&mut rest).ok().zip(decode_varint(&mut rest).ok());
    let (key, length) = head.filter(|head| head.1 <= rest.len() as u64).unwrap_or((4 << 3, rest.len() as u64));
    Some((key >> 3, message.split_off(..message.len() - rest.len() + length as usize)?))
}

/// A trace file with a frame for each run of fields of one kind.
pub fn frame(mut message: &[u8]) -> Vec<u8> {
    let kind = |field: u64| [(4, 2), (6, 3), (5, 4)].iter().find(|pair| pair.0 == field).map_or(1, |pair| pair.1);
    let fields: Vec<_> = std::iter::from_fn(|| next_field(&mut message)).map(|(n, bytes)| (kind(n), bytes)).collect();
    let mut file = Vec::new();
    let mut next = [1u64; 5];
    for run in fields.chunk_by(|a, b| a.0 == b.0) {
        let kind = run[0].0;
        let plain = run.iter().map(|field| field.1).collect::<Vec<_>>().concat();
        let stored = zstd::bulk::compress(&plain, -7).unwrap();
        let label: [&[u8]; 8] = [
            MAGIC,
            &FORMAT_VERSION.to_le_bytes(),
            &(kind as u16).to_le_bytes(),
            &(stored.len() as u32).to_le_bytes(),
            &(plain.len() as u32).to_le_bytes(),
            &next[kind].to_le_bytes(),
            &(run.len() as u64).to_le_bytes(),
            &XxHash3_64::oneshot(&stored).to_le_bytes(),
        ];
        let label = label.concat();
        file.extend([&label[..], &XxHash3_64::oneshot(&label).to_le_bytes(), &stored].concat());
        next[kind] += run.len() as u64;
    }
    file
}
