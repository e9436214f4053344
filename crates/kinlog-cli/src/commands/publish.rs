//! `publish`: one message, or one for each line of the input.
//!
//! With `--lines`, a batch is whatever has arrived by the time the last batch is durable. So a line
//! that someone types is published at once, and a large file is published thousands of lines at a
//! time.

use std::io;

use kinlog::{
    Error, Format, Group, MAX_MESSAGE_BYTES, MessageId, Node, PublishOptions, Refusal, Role,
};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::delivery::{Awaited, wait_confirmed};
use crate::args::Publish;
use crate::console::{BUFFER_BYTES, Console, Stream};
use crate::failure::{Failure, Outcome};
use crate::lines::{LineSplitter, TooLong};
use crate::names::find_group;

/// How many reads may be ahead of the batch that is being written.
const READ_AHEAD: usize = 32;
/// A batch ends once it has this many messages, or this many bytes.
const BATCH_MESSAGES: usize = 8192;
const BATCH_BYTES: usize = 2 << 20;

pub(super) async fn publish(node: &Node, args: Publish, console: &mut Console) -> Outcome {
    let group = find_group(node, &args.group).await?;
    let mut options = PublishOptions::new().as_admin(args.as_admin);
    if let Some(topic) = &args.topic {
        options = options.topic(topic);
    }
    if let Some(key) = &args.once {
        options = options.once(key.as_encoded_bytes());
    }
    if let Some(text) = args.text {
        let id = group.publish_with(text.as_encoded_bytes(), options).await?;
        match print_ids(&[id], console).await {
            Err(Failure::ClosedPipe) if args.wait_confirmed.is_some() => {}
            printed => printed?,
        }
    } else {
        check_may_publish(&group, args.as_admin).await?;
        let options = (args.as_admin || args.topic.is_some()).then_some(&options);
        publish_lines(&group, options, console).await?;
    }
    wait_confirmed(node, &group, Awaited::Everything, args.wait_confirmed, console).await
}

/// This is checked before any input is read, so that nobody types a line only to have it refused.
async fn check_may_publish(group: &Group, as_admin: bool) -> Outcome {
    let status = group.status().await?;
    let refusal = match status.role {
        _ if !status.is_member() => Some(Refusal::NotMember),
        role if as_admin && role != Some(Role::Admin) => Some(Refusal::NotAdmin),
        _ if as_admin && status.format == Format::V1 => Some(Refusal::NeedsFormat2),
        role => (role == Some(Role::Reader)).then_some(Refusal::Reader),
    };
    refusal.map_or(Ok(()), |refusal| Err(Error::from(refusal).into()))
}

async fn publish_lines(
    group: &Group,
    options: Option<&PublishOptions>,
    console: &mut Console,
) -> Outcome {
    let input = console.take_input();
    let (sender, reads) = mpsc::channel(READ_AHEAD);
    let lines = LineSplitter::new(MAX_MESSAGE_BYTES);
    let reader = LineReader { name: input.name.clone(), reads, lines, ended: false };
    tokio::select! {
        outcome = publish_all(group, options, reader, console) => outcome,
        never = read_ahead(input.into_stream(), sender) => never,
    }
}

async fn publish_all(
    group: &Group,
    options: Option<&PublishOptions>,
    mut reader: LineReader,
    console: &mut Console,
) -> Outcome {
    loop {
        let mut batch = Vec::new();
        // The lines before an error are always published, wherever the batches happen to end.
        let filled = reader.fill(&mut batch).await;
        if batch.is_empty() {
            return filled;
        }
        match publish_batch(group, options, batch, console).await {
            // A closed pipe needs no message, but is a failure here, since input may be left
            // unpublished.
            Err(Failure::ClosedPipe) => return Err(Failure::Reported),
            printed => printed.and(filled)?,
        }
    }
}

/// Each message with `options` is an entry of its own, so its id is printed before the next can fail.
async fn publish_batch(
    group: &Group,
    options: Option<&PublishOptions>,
    batch: Vec<Vec<u8>>,
    console: &mut Console,
) -> Outcome {
    let Some(options) = options else {
        return print_ids(&group.publish_batch(batch).await?, console).await;
    };
    for line in batch {
        print_ids(&[group.publish_with(line, options.clone()).await?], console).await?;
    }
    Ok(())
}

async fn print_ids(ids: &[MessageId], console: &mut Console) -> Outcome {
    for id in ids {
        let id = id.to_string();
        console.report(json!({ "id": id }), &id).await?;
    }
    console.flush().await
}

/// Sends what it reads to the channel, and closes that at the end of the input. It never returns.
async fn read_ahead(mut input: Stream, reads: Sender<io::Result<Vec<u8>>>) -> Outcome {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let read = input.read(&mut buffer).await.map(|length| buffer[..length].to_vec());
        if read.as_ref().is_ok_and(Vec::is_empty) {
            break;
        }
        let failed = read.is_err();
        if reads.send(read).await.is_err() || failed {
            break;
        }
    }
    drop(reads);
    std::future::pending().await
}

/// The input's lines, as they arrive.
struct LineReader {
    name: String,
    reads: Receiver<io::Result<Vec<u8>>>,
    lines: LineSplitter,
    ended: bool,
}

impl LineReader {
    /// Adds the lines that have arrived to `batch`, and waits only while there is none. At the end
    /// of the input, the batch stays empty.
    async fn fill(&mut self, batch: &mut Vec<Vec<u8>>) -> Outcome {
        let mut bytes = 0;
        while batch.len() < BATCH_MESSAGES && bytes < BATCH_BYTES {
            if let Some(line) = self.lines.poll_line().map_err(line_too_long)? {
                bytes += line.len();
                batch.push(line);
                continue;
            }
            let read = match self.reads.try_recv() {
                _ if self.ended => break,
                Ok(read) => Some(read),
                Err(TryRecvError::Empty) if batch.is_empty() => self.reads.recv().await,
                Err(TryRecvError::Empty) => break,
                Err(TryRecvError::Disconnected) => None,
            };
            match read.transpose().map_err(|error| Failure::reading(&self.name, &error))? {
                Some(read) => self.lines.handle_bytes(&read),
                None => {
                    self.ended = true;
                    self.lines.handle_end();
                }
            }
        }
        Ok(())
    }
}

fn line_too_long(TooLong(number): TooLong) -> Failure {
    Failure::new(format!(
        "line {number} is past the limit of {MAX_MESSAGE_BYTES} bytes in a message: \
         split it, and publish again from that line"
    ))
}
