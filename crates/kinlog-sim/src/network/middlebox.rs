//! Sits in the middle of one connection, splits its bytes into frames, and applies the route's
//! faults to each.

use std::io;
use std::time::Duration;

use kinlog_core::entry::Verifier;
use kinlog_core::sync::Incoming;
use kinlog_core::sync::frame::{Greeting, Message};
use kinlog_core::{EntryId, UnverifiedEntry, cbor};
use rand::RngExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, ReadHalf, WriteHalf, split};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::audit::{Unacked, audit};
use super::parts::PartReader;
use super::{Endpoint, Faults, Network, Sent, State};
use crate::disk::lock;

/// A throttled route delivers some bytes this many times a second.
const CHUNKS_PER_SECOND: u32 = 10;

/// One direction of a connection.
struct Direction<'a> {
    network: &'a Network,
    from: &'a Endpoint,
    to: &'a Endpoint,
    /// The entries that the sender has received and not yet acknowledged.
    received: &'a Unacked,
    /// The entries that it has sent, and for which it has had no acknowledgement.
    sent: &'a Unacked,
    parts: PartReader,
    /// How many bytes are on their way.
    queued: watch::Sender<usize>,
}

/// What reaches the receiver.
enum Arrival {
    Bytes(Vec<u8>),
    End,
    /// The connection breaks, and both ends can tell.
    Break,
}

/// Carries frames until both ends have closed. An end whose machine has died is never seen to
/// close.
pub(super) async fn carry(
    network: Network,
    (a, a_stream): (Endpoint, DuplexStream),
    (b, b_stream): (Endpoint, DuplexStream),
) {
    let (from_a, mut to_a) = split(a_stream);
    let (from_b, mut to_b) = split(b_stream);
    let sent_to_a = Unacked::default();
    let sent_to_b = Unacked::default();
    let direction = |from, to, received, sent| {
        let (parts, queued) = Default::default();
        Direction { network: &network, from, to, received, sent, parts, queued }
    };
    let there = direction(&a, &b, &sent_to_a, &sent_to_b);
    let back = direction(&b, &a, &sent_to_b, &sent_to_a);
    let _ = tokio::try_join!(biased; there.run(from_a, &mut to_b), back.run(from_b, &mut to_a));
}

impl Arrival {
    fn len(&self) -> usize {
        if let Self::Bytes(bytes) = self { bytes.len() } else { 0 }
    }
}

impl Direction<'_> {
    async fn run(
        &self,
        mut reader: ReadHalf<DuplexStream>,
        writer: &mut WriteHalf<DuplexStream>,
    ) -> io::Result<()> {
        let (queue, mut arrivals) = mpsc::unbounded_channel();
        let read = async move {
            while let Ok(frame) = read_frame(&mut reader).await {
                for arrival in self.apply_faults(frame) {
                    self.queued.send_modify(|queued| *queued += arrival.1.len());
                    let _ = queue.send(arrival);
                }
                let limit = self.faults().queue_bytes.unwrap_or(usize::MAX);
                let _ = self.queued.subscribe().wait_for(|&queued| queued <= limit).await;
            }
            if !self.from.disk.is_dead() {
                let _ = queue.send((Instant::now() + self.faults().delay, Arrival::End));
            }
            Ok(())
        };
        let write = async {
            while let Some((due, arrival)) = arrivals.recv().await {
                if due > Instant::now() {
                    sleep_until(due).await;
                }
                self.wait_while_stalled().await;
                let length = arrival.len();
                // The sender cannot tell that the receiver has gone, so write errors are ignored.
                let _ = match arrival {
                    _ if self.faults().partitioned => Ok(()),
                    Arrival::Bytes(bytes) => self.deliver(writer, &bytes).await,
                    Arrival::End => writer.shutdown().await,
                    Arrival::Break => return Err(io::ErrorKind::ConnectionReset.into()),
                };
                self.queued.send_modify(|queued| *queued -= length);
            }
            Ok(())
        };
        tokio::try_join!(biased; read, write).map(drop)
    }

    /// Audits and counts a frame, and decides at random what arrives in its place, and when.
    fn apply_faults(&self, bytes: Vec<u8>) -> Vec<(Instant, Arrival)> {
        if self.from.disk.is_dead() {
            return Vec::new();
        }
        let sent = Sent { at: self.network.now(), bytes };
        let part = match sent.message() {
            Some((_, Message::Part(part))) => Some(self.parts.read(&part, &self.from.disk)),
            _ => None,
        };
        let mut framed =
            self.alter(&sent, part.filter(|part| part.is_last).and_then(|it| it.entry));
        if let Some(breach) = audit(&sent, part, &self.from.disk, self.received, self.sent) {
            self.network.report_breach(format!("machine {} {breach}", self.from.number));
        }
        let State { rng, routes, recording, carried, .. } = &mut *lock(&self.network.0.state);
        let entries = sent.entries();
        let route = routes.entry((self.from.number, self.to.number)).or_default();
        route.traffic.frames += 1;
        route.traffic.bytes += sent.bytes.len();
        route.traffic.entries += entries.len() + usize::from(part.is_some_and(|part| part.is_last));
        route.traffic.resumed += usize::from(part.is_some_and(|part| part.resumes));
        route.transcript.extend(recording.then_some(sent));
        let ids = entries.into_iter().filter_map(|it| Some(UnverifiedEntry::decode(it).ok()?.id()));
        let ids = ids.chain(part.and_then(|part| part.entry));
        carried.extend(ids.map(|id| (self.from.number, self.to.number, id)));

        let Faults { delay, jitter, lose, repeat, cut_off, .. } = route.faults;
        let arrivals = if rng.random_bool(lose) {
            Vec::new()
        } else if rng.random_bool(cut_off) {
            framed.truncate(rng.random_range(0..framed.len()));
            vec![Arrival::Bytes(framed), Arrival::Break]
        } else if rng.random_bool(repeat) {
            vec![Arrival::Bytes(framed.clone()), Arrival::Bytes(framed)]
        } else {
            vec![Arrival::Bytes(framed)]
        };
        route.traffic.mishaps += usize::from(arrivals.len() != 1);
        let due = Instant::now() + delay + jitter.mul_f64(rng.random());
        arrivals.into_iter().map(|arrival| (due, arrival)).collect()
    }

    /// The frame with its length, after the faults that change its bytes. It may be the last part of an
    /// entry, which it then `completes`.
    fn alter(&self, sent: &Sent, completes: Option<EntryId>) -> Vec<u8> {
        let faults = self.faults();
        let stripped = faults.strip_message_wants.then(|| strip_message_wants(sent)).flatten();
        let lowered = faults.version_1.then(|| offer_version_1(sent)).flatten();
        let bytes = stripped.or(lowered).unwrap_or_else(|| sent.bytes.clone());
        let mut framed = [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat();
        match faults.spoil {
            Some(id) if completes == Some(id) => *framed.last_mut().expect("it has a length") ^= 1,
            Some(id) => spoil(&mut framed, sent.entries(), id),
            None => {}
        }
        framed
    }

    async fn deliver(
        &self,
        writer: &mut WriteHalf<DuplexStream>,
        mut bytes: &[u8],
    ) -> io::Result<()> {
        while let Some(rate) = self.faults().bytes_per_second.filter(|_| !bytes.is_empty()) {
            let (chunk, rest) =
                bytes.split_at(rate.div_ceil(CHUNKS_PER_SECOND as usize).min(bytes.len()));
            let now = self.network.now();
            let to = if self.faults().shares_uplink { self.from } else { self.to };
            let passed_at = self.network.with_route(self.from.number, to.number, |route| {
                route.busy_until = route.busy_until.max(now);
                route.busy_until += Duration::from_secs_f64(chunk.len() as f64 / rate as f64);
                route.busy_until
            });
            sleep(passed_at - now).await;
            self.wait_while_stalled().await;
            writer.write_all(chunk).await?;
            bytes = rest;
        }
        writer.write_all(bytes).await
    }

    async fn wait_while_stalled(&self) {
        while self.faults().stalled {
            self.network.0.changed.notified().await;
        }
    }

    fn faults(&self) -> Faults {
        self.network.faults(self.from.number, self.to.number)
    }
}

/// If the frame is a `Want`, returns it without the message logs that it asks for.
fn strip_message_wants(sent: &Sent) -> Option<Vec<u8>> {
    let (number, Message::Want(mut want)) = sent.message()? else { return None };
    want.messages.clear();
    Some(cbor::encode(&(number, Message::Want(want))))
}

/// If the frame is a greeting, returns it as the first release would have sent it.
fn offer_version_1(sent: &Sent) -> Option<Vec<u8>> {
    let is_greeting = sent.message().is_none();
    let frame = is_greeting.then(|| Incoming::decode(&sent.bytes, &Verifier::default()))?.ok()?;
    Some(Greeting { versions: (1, 1), low_power: false, ..frame.greeting()? }.encode())
}

/// Flips a bit in the last byte of the entry `id`, if it is one of the frame's `entries`.
fn spoil(frame: &mut [u8], entries: Vec<Vec<u8>>, id: EntryId) {
    let mut entries = entries.into_iter().filter_map(|bytes| UnverifiedEntry::decode(bytes).ok());
    let Some(entry) = entries.find(|entry| entry.id() == id) else { return };
    let length = entry.bytes().len();
    let start = frame.windows(length).position(|bytes| bytes == entry.bytes());
    frame[start.expect("it came out of this frame") + length - 1] ^= 1;
}

/// Only real nodes write here, so the length can be trusted.
async fn read_frame(reader: &mut ReadHalf<DuplexStream>) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; reader.read_u32().await? as usize];
    reader.read_exact(&mut frame).await.map(|_| frame)
}
