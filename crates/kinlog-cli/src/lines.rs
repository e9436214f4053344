//! Splits a stream of bytes into the messages of `publish --lines`.
//!
//! A line ends with LF or CRLF, or at the end of the input, and may be empty. For example,
//! `one\r\n\ntwo` is the three messages `one`, an empty one and `two`.

use crate::encoding::Transcoder;

/// Buffers the bytes that have arrived, and hands out each line once it is complete.
pub(crate) struct LineSplitter {
    limit: usize,
    transcoder: Transcoder,
    buffer: Vec<u8>,
    /// Where in the buffer the next line starts.
    start: usize,
    /// How many bytes from `start` have been searched, and hold no newline.
    searched: usize,
    lines_returned: u64,
    ended: bool,
}

/// The number, counted from 1, of a line that is past the limit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooLong(pub(crate) u64);

impl LineSplitter {
    /// Accepts lines of up to `limit` bytes, not counting the line ending.
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            limit,
            transcoder: Transcoder::new(),
            buffer: Vec::new(),
            start: 0,
            searched: 0,
            lines_returned: 0,
            ended: false,
        }
    }

    pub(crate) fn handle_bytes(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.transcoder.convert(bytes, false, &mut self.buffer);
    }

    /// Marks the end of the input, after which any remaining bytes are the last line.
    pub(crate) fn handle_end(&mut self) {
        self.ended = true;
        self.transcoder.convert(&[], true, &mut self.buffer);
    }

    /// Returns the next line, if it is complete. A line that is too long fails before it is
    /// complete.
    pub(crate) fn poll_line(&mut self) -> Result<Option<Vec<u8>>, TooLong> {
        let rest = &self.buffer[self.start..];
        let end = rest[self.searched..].iter().position(|&byte| byte == b'\n');
        let end = end.map(|at| self.searched + at);
        let line = &rest[..end.unwrap_or(rest.len())];
        let is_whole = end.is_some() || (self.ended && !line.is_empty());
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > self.limit {
            return Err(TooLong(self.lines_returned + 1));
        }
        if !is_whole {
            self.searched = rest.len();
            return Ok(None);
        }
        self.start += end.map_or(rest.len(), |end| end + 1);
        self.searched = 0;
        self.lines_returned += 1;
        Ok(Some(line.to_vec()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(input: &[u8], piece: usize) -> Result<Vec<Vec<u8>>, TooLong> {
        let mut lines = LineSplitter::new(4);
        let mut all = Vec::new();
        for bytes in input.chunks(piece).map(Some).chain([None]) {
            match bytes {
                Some(bytes) => lines.handle_bytes(bytes),
                None => lines.handle_end(),
            }
            while let Some(line) = lines.poll_line()? {
                all.push(line);
            }
        }
        Ok(all)
    }

    #[test]
    fn lines_do_not_depend_on_how_the_bytes_arrive() {
        let input = b"\xef\xbb\xbffour\r\n\n\xff\r.\nlast";
        for piece in 1..=input.len() {
            assert_eq!(split(input, piece).unwrap(), [&b"four"[..], b"", b"\xff\r.", b"last"]);
        }
    }

    #[test]
    fn utf16_is_decoded_wherever_it_is_cut() {
        for unit in [u16::to_le_bytes, u16::to_be_bytes] {
            let input = Vec::from_iter("\u{feff}👩\r\n上\né".encode_utf16().flat_map(unit));
            for piece in 1..=input.len() {
                assert_eq!(split(&input, piece).unwrap(), ["👩", "上", "é"].map(str::as_bytes));
            }
        }
        assert_eq!(split(b"\xff", 1).unwrap(), [b"\xff"]);
        assert_eq!(split(b"\xff\xfea\0b", 1).unwrap(), ["a\u{fffd}".as_bytes()]);
    }

    #[test]
    fn a_first_line_shorter_than_a_byte_order_mark_is_not_held_back() {
        for line in ["", "a", "ab"] {
            let mut lines = LineSplitter::new(4);
            lines.handle_bytes(format!("{line}\n").as_bytes());
            assert_eq!(lines.poll_line(), Ok(Some(line.into())));
        }
    }

    #[test]
    fn the_end_adds_no_line() {
        assert_eq!(split(b"a\n", 1).unwrap(), [b"a"]);
        assert!(split(b"", 1).unwrap().is_empty());
        assert!(split("\u{feff}".as_bytes(), 1).unwrap().is_empty());
    }

    #[test]
    fn a_long_line_is_refused_before_it_ends() {
        let mut lines = LineSplitter::new(4);
        lines.handle_bytes(b"ok\nfive!");
        assert_eq!(lines.poll_line(), Ok(Some(b"ok".to_vec())));
        assert_eq!(lines.poll_line(), Err(TooLong(2)));
    }
}
