//! The messages between the supervisor and a worker: length-prefixed MessagePack frames.

use std::io;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::StepProgress;
use crate::outcome::{Failure, Phase};

/// A driver that writes to the wrong descriptor must not make the supervisor wait for gigabytes.
const MAX_FRAME_BYTES: usize = 256 << 20;
const FRAME_HEADER_BYTES: usize = size_of::<u32>();

#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerRequest {
    Run {
        kind_name: String,
        #[serde(with = "serde_bytes")]
        encoded_work: Vec<u8>,
        memory_limit_bytes: u64,
    },
    /// The answer to [`WorkerMessage::AcquireLease`] and [`WorkerMessage::WaitAtBarrier`].
    Resume,
    /// The running job's result is no longer needed.
    Cancel,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum WorkerMessage {
    Phase(Phase),
    Progress(StepProgress),
    /// The encoded report of the job's kind.
    Report(#[serde(with = "serde_bytes")] Vec<u8>),
    Hint(FailureHint),
    AcquireLease,
    ReleaseLease,
    /// The job will not wait at the generations before this one.
    SkipToBarrier {
        generation: usize,
    },
    WaitAtBarrier {
        generation: usize,
    },
    /// The last message of every job.
    Done(Result<(), Failure>),
}

/// Evidence from a job on whether a [`super::HostError`] can explain its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureHint {
    /// The driver has located an error in the job's input.
    InvalidInput,
    /// The driver has listed its platforms, and they have no device.
    NoDevices,
}

/// A message with its send time on the monotonic clock. On a busy machine it is read much later.
pub type TimestampedMessage = (Duration, WorkerMessage);

pub fn serialize_message(value: &impl Serialize) -> io::Result<Vec<u8>> {
    rmp_serde::to_vec_named(value).map_err(io::Error::other)
}

pub fn deserialize_message<T: DeserializeOwned>(encoded: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(encoded).map_err(io::Error::other)
}

pub fn encode_frame(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; FRAME_HEADER_BYTES];
    rmp_serde::encode::write_named(&mut frame, message).map_err(io::Error::other)?;
    let length = check_frame_length(frame.len() - FRAME_HEADER_BYTES)? as u32;
    frame[..FRAME_HEADER_BYTES].copy_from_slice(&length.to_le_bytes());
    Ok(frame)
}

/// Removes the first message from `received`, if it is complete.
pub fn decode_frame<T: DeserializeOwned>(received: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((header, payload)) = received.split_first_chunk::<FRAME_HEADER_BYTES>() else {
        return Ok(None);
    };
    let length = check_frame_length(u32::from_le_bytes(*header) as usize)?;
    let Some(body) = payload.get(..length) else {
        return Ok(None);
    };
    let message = deserialize_message(body)?;
    *received = received.split_off(FRAME_HEADER_BYTES + length);
    Ok(Some(message))
}

fn check_frame_length(length: usize) -> io::Result<usize> {
    if length > MAX_FRAME_BYTES {
        return Err(io::Error::other(format!(
            "message of {length} bytes exceeds the limit of 256 MiB"
        )));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::make_proptest_config())]

        #[test]
        fn decodes_messages_from_any_chunk_size(
            messages in prop::collection::vec(".*", 0..5),
            chunk_size in 1..20usize,
        ) {
            let frames = messages.iter().flat_map(|message| encode_frame(message).unwrap());
            let stream: Vec<u8> = frames.collect();
            let mut received = Vec::new();
            let mut decoded = Vec::new();
            for bytes in stream.chunks(chunk_size) {
                received.extend(bytes);
                while let Some(message) = decode_frame::<String>(&mut received).unwrap() {
                    decoded.push(message);
                }
            }
            prop_assert_eq!(decoded, messages);
        }
    }

    #[test]
    fn rejects_plain_text_as_oversized_frame() {
        assert!(decode_frame::<WorkerMessage>(&mut b"driver: hello".to_vec()).is_err());
    }
}
