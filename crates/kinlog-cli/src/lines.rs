//! Cuts a stream of bytes into the messages of `publish --lines`.

const BOM: &[u8] = "\u{feff}".as_bytes();

/// The bytes that have arrived, and have not been handed out as lines.
pub(crate) struct Lines {
    limit: usize,
    buffer: Vec<u8>,
    /// Where the next line starts.
    start: usize,
    /// How many bytes from there are known to hold no line end.
    searched: usize,
    handed_out: u64,
    ended: bool,
    encoding: Encoding,
    /// What has arrived, and cannot be put in the buffer until more has.
    undecoded: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Encoding {
    /// Too little has arrived to tell.
    Unknown,
    /// Any bytes, which are passed on as they are.
    Bytes,
    /// UTF-16 with a byte order mark, as some Windows tools write. It becomes UTF-8.
    Wide(fn([u8; 2]) -> u16),
}

/// The number, counted from 1, of a line that is past the limit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooLong(pub(crate) u64);

impl Lines {
    /// Lines of up to `limit` bytes, not counting their ends.
    pub(crate) fn new(limit: usize) -> Self {
        let (buffer, start, searched, handed_out, ended, undecoded) = Default::default();
        let encoding = Encoding::Unknown;
        Self { limit, buffer, start, searched, handed_out, ended, encoding, undecoded }
    }

    pub(crate) fn handle_bytes(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        if let Encoding::Bytes = self.encoding {
            return self.buffer.extend_from_slice(bytes);
        }
        self.undecoded.extend_from_slice(bytes);
        self.decode();
    }

    /// No more will arrive, so what is left is a line too.
    pub(crate) fn handle_end(&mut self) {
        self.ended = true;
        self.decode();
    }

    /// The next line, if all of it is here. One that is too long fails without waiting for its end.
    pub(crate) fn poll_line(&mut self) -> Result<Option<Vec<u8>>, TooLong> {
        let rest = &self.buffer[self.start..];
        let end = rest[self.searched..].iter().position(|&byte| byte == b'\n');
        let end = end.map(|at| self.searched + at);
        let mut line = &rest[..end.unwrap_or(rest.len())];
        if self.handed_out == 0 {
            line = line.strip_prefix(BOM).unwrap_or(line);
        }
        let is_whole = end.is_some() || (self.ended && !line.is_empty());
        let line = line.strip_suffix(b"\r").unwrap_or(line);
        if line.len() > self.limit {
            return Err(TooLong(self.handed_out + 1));
        }
        if !is_whole {
            self.searched = rest.len();
            return Ok(None);
        }
        self.start += end.map_or(rest.len(), |end| end + 1);
        self.searched = 0;
        self.handed_out += 1;
        Ok(Some(line.to_vec()))
    }

    fn decode(&mut self) {
        self.encoding = match (self.encoding, &self.undecoded[..]) {
            (Encoding::Unknown, [] | [0xfe | 0xff]) if !self.ended => return,
            (Encoding::Unknown, [0xff, 0xfe, ..]) => Encoding::Wide(u16::from_le_bytes),
            (Encoding::Unknown, [0xfe, 0xff, ..]) => Encoding::Wide(u16::from_be_bytes),
            (Encoding::Unknown, _) => Encoding::Bytes,
            (known, _) => known,
        };
        let Encoding::Wide(unit) = self.encoding else {
            return self.buffer.append(&mut self.undecoded);
        };
        let mut units = Vec::from_iter(self.undecoded.as_chunks().0.iter().copied().map(unit));
        // The first half of a surrogate pair waits for the second.
        units.pop_if(|last| !self.ended && (0xd800..0xdc00).contains(last));
        self.undecoded.drain(..2 * units.len());
        self.buffer.extend(String::from_utf16_lossy(&units).bytes());
        if self.ended && self.undecoded.pop().is_some() {
            self.buffer.extend("\u{fffd}".bytes());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split(input: &[u8], piece: usize) -> Result<Vec<Vec<u8>>, TooLong> {
        let (mut lines, mut all) = (Lines::new(4), Vec::new());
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
    fn the_end_adds_no_line() {
        assert_eq!(split(b"a\n", 1).unwrap(), [b"a"]);
        assert!(split(b"", 1).unwrap().is_empty());
        assert!(split(BOM, 1).unwrap().is_empty());
    }

    #[test]
    fn a_long_line_is_refused_before_it_ends() {
        let mut lines = Lines::new(4);
        lines.handle_bytes(b"ok\nfive!");
        assert_eq!(lines.poll_line(), Ok(Some(b"ok".to_vec())));
        assert_eq!(lines.poll_line(), Err(TooLong(2)));
    }
}
