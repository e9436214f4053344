//! What travels on the socket: frames of a 4-byte length, a 1-byte kind, and that many bytes.
//!
//! The server speaks first, once its node is open. Until then the client has sent nothing, so it
//! can safely try again if the connection ends.

use std::ffi::OsString;
use std::io::{self, ErrorKind};

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::colour::Colours;

/// The body of [`Kind::Hello`]. Any change to what follows that frame needs a new number.
pub(super) const GREETING: &[u8] = b"kinlog socket 2";
/// The most bytes in a frame. The longest line of output fits, so a line is never left half written.
pub(super) const FRAME_BYTES: usize = 16 << 20;

/// A call is answered by a frame of the same kind, whose body is an [`answer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    /// The server's first frame.
    Hello,
    /// The client's first frame, with a [`Request`].
    Run,
    /// A call to write to standard output.
    Out,
    /// A call to write to standard error.
    Err,
    /// A call to read some of the input. An empty answer is its end.
    Read,
    /// A call to write to the output file.
    Write,
    /// A call to finish the output file.
    Finish,
    /// The server's last frame, with the exit code.
    Exit,
    /// In place of that, the cursor from which to go on with the next server.
    Moved,
    /// In place of [`Kind::Run`], from a `watch` that wants the folder.
    GiveWay,
    /// A call to show how far the work has come, or that it has ended.
    Progress,
}

pub(super) type Frame = (Kind, Vec<u8>);

/// A command, and what the client has opened for it.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) arguments: Vec<OsString>,
    /// What the input is called.
    pub(super) input: Option<String>,
    /// What the output file is called, and whether it is standard output.
    pub(super) output: Option<(String, bool)>,
    /// The cursor that the server before gave in [`Kind::Moved`].
    pub(super) resume: Option<String>,
    /// The id of the secret key that the client was given, if it was given one.
    pub(super) identity: Option<String>,
    pub(super) colours: Colours,
    /// Whether the client has a terminal for a progress bar.
    pub(super) progress: bool,
}

const KINDS: [Kind; 11] = {
    use Kind::*;
    [Hello, Run, Out, Err, Read, Write, Finish, Exit, Moved, GiveWay, Progress]
};

const DONE: u8 = 0;
const CLOSED_PIPE: u8 = 1;
const FAILED: u8 = 2;

pub(super) async fn send(
    to: &mut (impl AsyncWrite + Unpin),
    kind: Kind,
    body: &[u8],
) -> io::Result<()> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    to.write_all(&[&length.to_be_bytes()[..], &[kind as u8], body].concat()).await
}

/// Cancelling this loses the place in the stream.
pub(super) async fn receive(from: &mut (impl AsyncRead + Unpin)) -> io::Result<Frame> {
    let (length, kind) = (from.read_u32().await? as usize, from.read_u8().await?);
    let kind = KINDS.into_iter().find(|&known| known as u8 == kind && length <= FRAME_BYTES);
    let kind = kind.ok_or(ErrorKind::InvalidData)?;
    // Memory grows as the bytes arrive, not as the length claims.
    let mut body = Vec::new();
    if from.take(length as u64).read_to_end(&mut body).await? < length {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    Ok((kind, body))
}

/// How a call went, as the body of a frame. The last byte says which way.
pub(super) fn answer(result: io::Result<Vec<u8>>) -> Vec<u8> {
    let (mut body, way) = match result {
        Ok(bytes) => (bytes, DONE),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => (Vec::new(), CLOSED_PIPE),
        Err(error) => (error.to_string().into_bytes(), FAILED),
    };
    body.push(way);
    body
}

/// Reads an [`answer`].
pub(super) fn result(mut body: Vec<u8>) -> io::Result<Vec<u8>> {
    match body.pop() {
        Some(DONE) => Ok(body),
        Some(CLOSED_PIPE) => Err(ErrorKind::BrokenPipe.into()),
        _ => Err(io::Error::other(String::from_utf8_lossy(&body))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_whole_frame_within_the_limit_is_taken() {
        let mut bytes = Vec::new();
        send(&mut bytes, Kind::Out, b"line\n").await.unwrap();
        assert_eq!(receive(&mut &bytes[..]).await.unwrap(), (Kind::Out, b"line\n".to_vec()));
        for bad in [&bytes[..bytes.len() - 1], b"\xff\xff\xff\xff\x02", b"\0\0\0\0\xff"] {
            assert!(receive(&mut &bad[..]).await.is_err());
        }
    }

    #[test]
    fn an_error_keeps_what_a_command_tells_of_it() {
        let across = |error: io::Error| result(answer(Err(error))).unwrap_err();
        assert_eq!(across(ErrorKind::BrokenPipe.into()).kind(), ErrorKind::BrokenPipe);
        assert_eq!(across(io::Error::other("disk full")).to_string(), "disk full");
    }
}
