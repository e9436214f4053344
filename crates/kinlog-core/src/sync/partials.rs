//! Large entries of which only the first parts have come. They outlive their link.
//!
//! For example, a link breaks 600 kB into a message of 1 MB. On the next link to that peer this node
//! says that it holds those 600 kB, and is sent only the rest. Parts from two peers are never put
//! together, so that a malformed entry is always its sender's fault.

use std::collections::VecDeque;

use super::frame::{CloseReason, EntryHash, Part};
use crate::id::IdentityId;
use crate::limits;

/// The most that an honest peer has under way, of membership entries or of messages.
const LANE_BYTES: usize = limits::SPLIT_BYTES + limits::ENTRY_BYTES;
/// Those of both lanes, and as many again that wait to be resumed.
const MOST_ENTRIES: usize = 4 * limits::SPLIT_ENTRIES;

/// What one peer has begun to send, in the order in which each last grew.
#[derive(Default)]
pub(super) struct Partials(VecDeque<(EntryHash, Vec<u8>)>);

/// The [`Partials`] of links that have ended, oldest first.
#[derive(Default)]
pub(super) struct Resumable(VecDeque<(IdentityId, Partials)>);

impl Partials {
    /// Takes a part, and returns its entry if that is now whole. A stranger sends no messages, so it
    /// gets half the room.
    pub(super) fn handle_part(
        &mut self,
        part: Part,
        from_stranger: bool,
    ) -> Result<Option<Vec<u8>>, CloseReason> {
        let (length, offset) = (part.length as usize, part.offset as usize);
        if length > limits::ENTRY_BYTES || offset.saturating_add(part.bytes.len()) > length {
            return Err(CloseReason::Protocol);
        }
        let held = self.0.iter().position(|(entry, _)| *entry == part.entry);
        let (_, mut bytes) = held.and_then(|at| self.0.remove(at)).unwrap_or((part.entry, vec![]));
        if offset > bytes.len() {
            return Err(CloseReason::FrameLost);
        }
        if offset < bytes.len() {
            // Otherwise a peer could keep memory in use that the limits do not count.
            bytes.truncate(offset);
            bytes.shrink_to_fit();
        }
        bytes.extend_from_slice(&part.bytes);
        if bytes.len() == length {
            return Ok(Some(bytes));
        }
        self.0.push_back((part.entry, bytes));
        let limit = if from_stranger { LANE_BYTES } else { 2 * LANE_BYTES };
        while self.0.len() > MOST_ENTRIES || self.bytes() > limit {
            self.0.pop_front();
        }
        Ok(None)
    }

    /// Takes over what an earlier link received. Returns how many bytes are held of each such entry.
    pub(super) fn resume(&mut self, earlier: Self) -> Vec<(EntryHash, u32)> {
        let mut resumed = Vec::new();
        for (entry, bytes) in earlier.0.into_iter().rev() {
            if self.0.iter().all(|(held, _)| *held != entry) {
                resumed.push((entry, bytes.len() as u32));
                self.0.push_front((entry, bytes));
            }
        }
        resumed
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|(_, bytes)| bytes.len()).sum()
    }
}

impl Resumable {
    /// Keeps what a link has left unfinished. If there is too much, the oldest goes.
    pub(super) fn insert(&mut self, peer: IdentityId, partials: Partials) {
        if partials.0.is_empty() {
            return;
        }
        self.take(peer);
        self.0.push_back((peer, partials));
        let mut bytes: usize = self.0.iter().map(|(_, partials)| partials.bytes()).sum();
        while bytes > limits::RESUMABLE_BYTES || self.0.len() > limits::LINKS {
            bytes -= self.0.pop_front().map_or(0, |(_, oldest)| oldest.bytes());
        }
    }

    pub(super) fn take(&mut self, peer: IdentityId) -> Option<Partials> {
        let at = self.0.iter().position(|(of, _)| *of == peer)?;
        self.0.remove(at).map(|(_, partials)| partials)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{GROUP, id};

    fn part(entry: u8, length: usize, offset: u32, bytes: &[u8]) -> Part {
        let (entry, length) = (EntryHash([entry; 32]), length as u32);
        Part { group: GROUP, entry, length, offset, bytes: bytes.to_vec().into() }
    }

    #[test]
    fn a_later_link_goes_on_where_the_last_stopped_or_starts_again() {
        for (offset, rest) in [(2, &b"cd"[..]), (0, b"abcd")] {
            let mut first = Partials::default();
            assert_eq!(first.handle_part(part(1, 4, 0, b"ab"), false), Ok(None));
            let mut second = Partials::default();
            assert_eq!(second.resume(first), [(EntryHash([1; 32]), 2)]);
            assert_eq!(
                second.handle_part(part(1, 4, offset, rest), false),
                Ok(Some(b"abcd".into()))
            );
            assert_eq!(second.bytes(), 0);
        }
    }

    #[test]
    fn a_gap_and_a_false_length_are_refused() {
        let refusal = |part| Partials::default().handle_part(part, false).unwrap_err();
        assert_eq!(refusal(part(1, 4, 1, b"b")), CloseReason::FrameLost);
        assert_eq!(refusal(part(1, 1, 0, b"ab")), CloseReason::Protocol);
        assert_eq!(refusal(part(1, limits::ENTRY_BYTES + 1, 0, b"a")), CloseReason::Protocol);
    }

    #[test]
    fn what_is_never_finished_takes_bounded_room() {
        let nearly_whole = vec![0; limits::ENTRY_BYTES - 1];
        let mut resumable = Resumable::default();
        for peer in 0..3 {
            let mut partials = Partials::default();
            for entry in 0..4 {
                let part = part(entry, limits::ENTRY_BYTES, 0, &nearly_whole);
                partials.handle_part(part, false).unwrap();
                assert!(partials.bytes() <= 2 * LANE_BYTES);
            }
            resumable.insert(id(peer), partials);
        }
        assert_eq!([0, 1, 2].map(|peer| resumable.take(id(peer)).is_some()), [false, false, true]);
    }
}
