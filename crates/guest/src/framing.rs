//! Frames messages on a byte stream. A frame is a little-endian `u32` length and a postcard
//! payload.

use serde::{Serialize, de::DeserializeOwned};
use std::io::{self, ErrorKind, Read, Write};

const HEADER_BYTES: usize = size_of::<u32>();
/// Bounds the allocation that a corrupt header can cause.
const MAX_MESSAGE_BYTES: u32 = 64 << 20;

/// Writes `message` to `writer` as one frame.
pub fn send(mut writer: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; HEADER_BYTES];
    postcard::to_extend(message, &mut frame).map_err(io::Error::other)?;
    let payload_size = (frame.len() - HEADER_BYTES) as u32;
    frame[..HEADER_BYTES].copy_from_slice(&payload_size.to_le_bytes());
    writer.write_all(&frame)
}

/// Reads one frame from `reader`. Fails with [`ErrorKind::InvalidData`] if its payload exceeds
/// 64 MiB or is not a valid `T`.
pub fn receive<T: DeserializeOwned>(mut reader: impl Read) -> io::Result<T> {
    let mut header = [0; HEADER_BYTES];
    reader.read_exact(&mut header)?;
    let payload_size = u32::from_le_bytes(header);
    if payload_size > MAX_MESSAGE_BYTES {
        let message =
            format!("message size {payload_size} exceeds the limit of {MAX_MESSAGE_BYTES} bytes");
        return Err(io::Error::new(ErrorKind::InvalidData, message));
    }
    let mut payload = vec![0; payload_size as usize];
    reader.read_exact(&mut payload)?;
    postcard::from_bytes_exact(&payload)
        .map_err(|error| io::Error::new(ErrorKind::InvalidData, error.to_string()))
}
