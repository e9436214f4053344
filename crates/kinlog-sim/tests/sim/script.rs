//! A peer that sends exactly the frames that a test tells it to.

use kinlog::{GroupId, IdentityId};
use kinlog_core::cbor;
use kinlog_core::sync::frame::{Greeting, Message, Packer};
use kinlog_core::sync::{CloseReason, VERSION};
use kinlog_sim::world::{Sent, World};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::time::timeout;

use crate::support::millis;

pub(crate) struct ScriptedPeer {
    stream: DuplexStream,
    /// The number of the last frame sent.
    pub(crate) sent: u64,
    unread: Vec<u8>,
}

impl ScriptedPeer {
    /// Connects, and sends nothing.
    pub(crate) fn silent(world: &World, me: IdentityId, to: usize) -> Self {
        Self { stream: world.net.tap(me, to), sent: 0, unread: Vec::new() }
    }

    /// Connects, sends a greeting, and completes an opening announcement with no groups in it.
    pub(crate) async fn open(world: &World, me: IdentityId, to: usize) -> Self {
        let mut script = Self::silent(world, me, to);
        script.greet(VERSION, VERSION).await;
        script.say(Message::Mark(1)).await;
        script
    }

    pub(crate) async fn greet(&mut self, lowest: u16, highest: u16) {
        self.frame(
            &Greeting { versions: (lowest, highest), instance: 1, nonce: 1, low_power: false }
                .encode(),
        )
        .await;
    }

    pub(crate) async fn say(&mut self, message: Message) {
        self.sent += 1;
        self.frame(&cbor::encode(&(self.sent, message))).await;
    }

    pub(crate) async fn frame(&mut self, frame: &[u8]) {
        self.bytes(&[&(frame.len() as u32).to_be_bytes()[..], frame].concat()).await;
    }

    /// Write errors are ignored, since the node may have closed the link.
    /// [`ScriptedPeer::close_reason`] shows that.
    pub(crate) async fn bytes(&mut self, bytes: &[u8]) {
        let _ = self.stream.write_all(bytes).await;
    }

    /// The messages that the node sends until it is next idle, without its greeting.
    pub(crate) async fn hear(&mut self) -> Vec<(u64, Message)> {
        while let Ok(Ok(1..)) = timeout(millis(100), self.stream.read_buf(&mut self.unread)).await {
        }
        let unread = std::mem::take(&mut self.unread);
        let mut heard = Vec::new();
        let mut rest = &unread[..];
        while let Some((length, after)) = rest.split_first_chunk() {
            let (frame, after) = after.split_at(u32::from_be_bytes(*length) as usize);
            heard.extend(Sent { at: millis(0), bytes: frame.to_vec() }.message());
            rest = after;
        }
        heard
    }

    /// Why the node has closed the link, if it has done so since this peer last read from it.
    pub(crate) async fn close_reason(&mut self) -> Option<CloseReason> {
        self.hear().await.into_iter().find_map(|(_, message)| match message {
            Message::Goodbye(close_reason) => Some(close_reason),
            _ => None,
        })
    }
}

pub(crate) fn batch<'a>(group: GroupId, entries: impl IntoIterator<Item = &'a [u8]>) -> Message {
    let mut packer = Packer::default();
    entries.into_iter().for_each(|entry| packer.push(entry));
    Message::Batch(group, packer.bytes.into())
}
