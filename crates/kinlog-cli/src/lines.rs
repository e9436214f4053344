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
}

/// The number, counted from 1, of a line that is past the limit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooLong(pub(crate) u64);

impl Lines {
    /// Lines of up to `limit` bytes, not counting their ends.
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, buffer: Vec::new(), start: 0, searched: 0, handed_out: 0, ended: false }
    }

    pub(crate) fn handle_bytes(&mut self, bytes: &[u8]) {
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.extend_from_slice(bytes);
    }

    /// No more will arrive, so what is left is a line too.
    pub(crate) fn handle_end(&mut self) {
        self.ended = true;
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
