/// The lines or records that start in one range of a file or a stream.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chunk {
    /// Its place among the chunks of all ranks, from 0 and with no gap.
    pub index: u64,
    /// Which of an [`Input`](crate::Input)'s files or streams it is from, counting from 0.
    pub input: usize,
    /// Where `bytes` start in that.
    pub offset: u64,
    /// Whole lines or records, as they are in the input. There are none if the range lies within one.
    pub bytes: Vec<u8>,
}

impl Chunk {
    /// Each line with its offset in the input, and without its LF or CRLF. The input's first line also
    /// loses a UTF-8 byte-order mark. Not collective.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> {
        let text = self.bytes.strip_prefix("\u{feff}".as_bytes()).filter(|_| self.offset == 0);
        let (mut rest, end) = (text.unwrap_or(&self.bytes), self.offset + self.bytes.len() as u64);
        std::iter::from_fn(move || {
            let (line, offset) = (rest, end - rest.len() as u64);
            let len = memchr::memchr(b'\n', rest).unwrap_or(rest.len());
            rest = rest.get(len + 1..).unwrap_or_default();
            (offset < end)
                .then(|| (offset, line[..len].strip_suffix(b"\r").unwrap_or(&line[..len])))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_lose_their_ends_and_only_the_first_loses_a_mark() {
        let at = |offset| Chunk { index: 0, input: 0, offset, bytes: "\u{feff}a\r\n\nb".into() };
        assert!(at(0).lines().eq([(3, &b"a"[..]), (6, b""), (7, b"b")]));
        assert!(at(9).lines().eq([(9, "\u{feff}a".as_bytes()), (15, b""), (16, b"b")]));
        assert_eq!(Chunk { bytes: b"a\n".into(), ..at(0) }.lines().count(), 1);
    }
}
