//! The frames on the socket. Each is a 4-byte big-endian length, a 1-byte kind, and a body of that
//! length.
//!
//! For example, `00 00 00 01 07 00` is an `Exit` frame with the exit code 0.
//!
//! The server sends the first frame, once its node is open. The client sends nothing before that,
//! so it can safely try again if the connection ends.
//!
//! The two ends may be different releases. The numbers of the kinds, and the JSON field names of
//! [`Request`] and of what it contains, are therefore part of the protocol.

use std::ffi::OsString;
use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use zeroize::Zeroize;

use crate::colour::ColourSupport;
use crate::failure::Failure;

/// The body of [`Kind::Hello`]. Any change to what follows that frame needs a new number.
pub(super) const GREETING: &[u8] = b"kinlog socket 2";
/// The most bytes in a frame. The longest line of output fits, so a line is never left half
/// written.
pub(super) const FRAME_BYTES: usize = 16 << 20;
/// A frame that carries a recovery phrase is shorter than this. See [`wipe`].
const SHORT_BYTES: usize = 1 << 10;

/// The client answers a call with a frame of the same kind: see [`encode_answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// The server's first frame.
    Hello = 0,
    /// The client's first frame, with a [`Request`].
    Run = 1,
    /// A call to write to standard output.
    Out = 2,
    /// A call to write to standard error.
    Err = 3,
    /// A call to read some of the input. An empty answer means that the input has ended.
    Read = 4,
    /// A call to write to the output file.
    Write = 5,
    /// A call to finish the output file.
    Finish = 6,
    /// The server's last frame, with the exit code.
    Exit = 7,
    /// Replaces `Exit` when a follower must resume at the next server. The body is its cursor, if
    /// any.
    Handover = 8,
    /// Replaces `Run` when the client is a `watch` that wants to take the folder over.
    ReleaseFolder = 9,
    /// A call to update the progress bar, or to remove it.
    Progress = 10,
}

pub(super) type Frame = (Kind, Vec<u8>);

/// A command, and what the client has opened for it.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) arguments: Vec<OsString>,
    /// The name of the input, for messages.
    pub(super) input: Option<String>,
    /// The name of the output file, and whether it is standard output.
    pub(super) output: Option<(String, bool)>,
    /// The cursor that the previous server sent in [`Kind::Handover`].
    pub(super) resume: Option<String>,
    /// The id of the secret key that the client was given, if it was given one.
    pub(super) identity: Option<String>,
    pub(super) colours: ColourSupport,
    /// Whether the client has a terminal for a progress bar.
    pub(super) progress: bool,
}

const KINDS: [Kind; 11] = {
    use Kind::*;
    [Hello, Run, Out, Err, Read, Write, Finish, Exit, Handover, ReleaseFolder, Progress]
};

/// The last byte of an answer.
const DONE: u8 = 0;
const CLOSED_PIPE: u8 = 1;
const FAILED: u8 = 2;

pub(super) async fn send(
    to: &mut (impl AsyncWrite + Unpin),
    kind: Kind,
    body: &[u8],
) -> io::Result<()> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    let frame = [&length.to_be_bytes()[..], &[kind as u8], body].concat();
    let sent = to.write_all(&frame).await;
    wipe(frame);
    sent
}

/// Zeroizes a buffer that is short enough to have carried a recovery phrase, since a `watch` runs for months
/// and must keep none in its memory. Long ones are left as they are, so that bundles and events do not pay.
pub(super) fn wipe(mut buffer: Vec<u8>) {
    if buffer.len() < SHORT_BYTES {
        buffer.zeroize();
    }
}

/// Reads one frame. This is not cancel safe: a frame that has been partly read is lost.
pub(super) async fn receive(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let length = from.read_u32().await? as usize;
    let kind = from.read_u8().await?;
    let kind = KINDS.into_iter().find(|&known| known as u8 == kind && length <= FRAME_BYTES);
    let kind = kind.ok_or(ErrorKind::InvalidData)?;
    // The buffer grows as the bytes arrive, so a false length allocates little. That of a short frame
    // never moves, which would leave a copy behind.
    let mut body = Vec::with_capacity(SHORT_BYTES);
    if from.take(length as u64).read_to_end(&mut body).await? < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok((kind, body))
}

/// Encodes the result of a call: the bytes that were read or the error's text, and then a status
/// byte.
pub(super) fn encode_answer(result: io::Result<Vec<u8>>) -> Vec<u8> {
    let (mut body, status) = match result {
        Ok(bytes) => (bytes, DONE),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => (Vec::new(), CLOSED_PIPE),
        Err(error) => (error.to_string().into_bytes(), FAILED),
    };
    body.push(status);
    body
}

pub(super) fn decode_answer(mut body: Vec<u8>) -> io::Result<Vec<u8>> {
    match body.pop() {
        Some(DONE) => Ok(body),
        Some(CLOSED_PIPE) => Err(ErrorKind::BrokenPipe.into()),
        _ => Err(io::Error::other(String::from_utf8_lossy(&body))),
    }
}

/// The failure for a client and a server that do not understand each other.
pub(super) fn other_release() -> Failure {
    Failure::new("another release of kinlog serves this folder: restart its `kinlog watch`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_whole_frame_within_the_limit_is_taken() {
        let mut bytes = Vec::new();
        send(&mut bytes, Kind::Out, b"line\n").await.unwrap();
        assert_eq!(receive(&mut &bytes[..]).await.unwrap(), (Kind::Out, b"line\n".to_vec()));
        for (bad, expected) in [
            (&bytes[..bytes.len() - 1], ErrorKind::UnexpectedEof),
            (b"\xff\xff\xff\xff\x02", ErrorKind::InvalidData),
            (b"\0\0\0\0\xff", ErrorKind::InvalidData),
        ] {
            assert_eq!(receive(&mut &bad[..]).await.unwrap_err().kind(), expected);
        }
    }

    #[test]
    fn a_closed_pipe_and_the_text_of_any_other_error_cross_the_socket() {
        let across = |error: io::Error| decode_answer(encode_answer(Err(error))).unwrap_err();
        assert_eq!(across(ErrorKind::BrokenPipe.into()).kind(), ErrorKind::BrokenPipe);
        assert_eq!(across(io::Error::other("disk full")).to_string(), "disk full");
    }
}
