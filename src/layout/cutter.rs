//! Cutting a range of a file at the starts of records.

use std::io::ErrorKind;
use std::ops::Range;

use crate::{Error, Result};

/// How many bytes a function first sees. That doubles until it finds a start. Both neighbours of a
/// boundary thus show it the same bytes, and agree whatever it does.
const FIRST_LOOK: u64 = 4096;
/// Memory grows by no more than this, or than has been read, since the file may be short.
const FIRST_READ: usize = 4 << 20;

/// Bytes of the file, which are read as they are needed.
pub struct Window<R> {
    start: u64,
    bytes: Vec<u8>,
    /// The end is found by reading, because the length of a file such as `/proc/cpuinfo` is given as 0.
    is_at_end: bool,
    read: R,
}

impl<R: FnMut(u64, &mut [u8]) -> Result<usize>> Window<R> {
    /// It has read nothing yet.
    pub fn at(start: u64, read: R) -> Self {
        Self { start, bytes: Vec::new(), is_at_end: false, read }
    }

    /// Reads `range`, and enough to find most boundaries at its end.
    pub fn load(range: Range<u64>, read: R) -> Result<Self> {
        let mut window = Self::at(range.start, read);
        window.extend(range.end + FIRST_LOOK).map(|()| window)
    }

    fn end(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }

    fn extend(&mut self, end: u64) -> Result<()> {
        while !self.is_at_end && self.end() < end {
            let (len, offset) = (self.bytes.len(), self.end());
            let wanted = (end - offset).min(len.max(FIRST_READ) as u64) as usize;
            self.bytes.resize(len + wanted, 0);
            let read = (self.read)(offset, &mut self.bytes[len..])?;
            self.bytes.truncate(len + read);
            self.is_at_end = read < wanted;
        }
        Ok(())
    }

    /// As much of `range` as the file has.
    #[inline]
    fn get(&mut self, range: Range<u64>) -> Result<&[u8]> {
        self.extend(range.end)?;
        let [start, end] = [range.start, range.end].map(|it| it.min(self.end()) - self.start);
        Ok(&self.bytes[start as usize..end as usize])
    }

    fn into_records(mut self, range: Range<u64>) -> Records {
        let [start, end] = [range.start, range.end].map(|it| it.min(self.end()) - self.start);
        self.bytes.truncate(end as usize);
        self.bytes.drain(..start as usize);
        (range.start, self.bytes)
    }
}

/// An offset, and the whole records from there.
pub type Records = (u64, Vec<u8>);

/// Gives each range the records that start in it, or `None` if the file ends before it.
#[derive(Debug)]
pub struct Cutter<F> {
    /// Tells where the first record starts after the first of the given bytes.
    pub find: F,
    pub longest: u64,
    /// From anywhere here, the next start is [`FIRST_LOOK`] bytes past the end. So a rank reads a long
    /// record once, however many of its ranges it gets.
    inside: Range<u64>,
}

impl<F: FnMut(&[u8]) -> Option<usize>> Cutter<F> {
    pub fn new(find: F, longest: u64) -> Self {
        Self { find, longest, inside: 0..0 }
    }

    /// Comes before the ranges of another file.
    pub fn forget(&mut self) {
        self.inside = 0..0;
    }

    /// Takes the records that start in the first `size` bytes out of the `window` of a stream. If it `walks`, each
    /// is found from the one before.
    pub fn take_front<R: FnMut(u64, &mut [u8]) -> Result<usize>>(
        &mut self,
        window: &mut Window<R>,
        size: u64,
        walks: bool,
    ) -> Result<Records> {
        let range = window.start..window.start + size;
        window.extend(range.end)?;
        let end = match walks {
            true => self.walk(window, range.clone())?,
            false => self.next_start(window, range.end - 1)?,
        };
        if !walks && end - range.start > self.longest {
            self.walk(window, range.start..end)?;
        }
        let rest = window.bytes.split_off((end - range.start) as usize);
        window.start = end;
        Ok((range.start, std::mem::replace(&mut window.bytes, rest)))
    }

    /// For records whose starts can be recognised. One starts at `origin`.
    pub fn search(
        &mut self,
        origin: u64,
        range: Range<u64>,
        read: impl FnMut(u64, &mut [u8]) -> Result<usize>,
    ) -> Result<Option<Records>> {
        if self.inside.start <= range.start && range.end <= self.inside.end {
            return Ok(Some((self.inside.end + FIRST_LOOK, Vec::new())));
        }
        let is_first = range.start == origin;
        let mut window = Window::load(range.start - u64::from(!is_first)..range.end, read)?;
        if window.end() <= range.start {
            return Ok(None);
        }
        let start = if is_first { origin } else { self.next_start(&mut window, range.start - 1)? };
        let end = self.next_start(&mut window, range.end - 1)?;
        if end < start {
            let cause = format!("the function finds a record at {end}, but only from nearer by");
            return Err(Error::invalid(cause).hint("it must give the first start that there is"));
        }
        // From within a separator, a function misses the start after it, and so will other ranks.
        let near = end.saturating_sub(FIRST_LOOK);
        if near > range.end && self.next_start(&mut window, near)? == end {
            self.inside = range.end..near;
        }
        if end - start > self.longest {
            self.walk(&mut window, start..end)?;
        }
        Ok(Some(window.into_records(start..end)))
    }

    /// For records that are found only from the one before. The first that is not before `range`
    /// starts at `start`, unless the file has ended there. Also gives that for the next range.
    pub fn follow<R: FnMut(u64, &mut [u8]) -> Result<usize>>(
        &mut self,
        start: u64,
        range: Range<u64>,
        mut window: Window<R>,
    ) -> Result<(Option<Records>, u64)> {
        if start < range.start || window.end() <= range.start {
            return Ok((None, start));
        }
        let end = self.walk(&mut window, start..range.end)?;
        Ok((Some(window.into_records(start..end)), end))
    }

    /// Goes from record to record until one starts past `range`, or the file ends.
    fn walk<R: FnMut(u64, &mut [u8]) -> Result<usize>>(
        &mut self,
        window: &mut Window<R>,
        mut range: Range<u64>,
    ) -> Result<u64> {
        while range.start < range.end.min(window.end()) {
            range.start = self.next_start(window, range.start)?;
        }
        Ok(range.start)
    }

    /// Where the first record after byte `from` starts, or else the file ends.
    #[inline]
    fn next_start<R: FnMut(u64, &mut [u8]) -> Result<usize>>(
        &mut self,
        window: &mut Window<R>,
        from: u64,
    ) -> Result<u64> {
        let mut look = FIRST_LOOK;
        let start = loop {
            let bytes = window.get(from..from + look)?;
            match if bytes.is_empty() { None } else { (self.find)(bytes) } {
                Some(distance) if (1..=bytes.len()).contains(&distance) => {
                    break from + distance as u64;
                }
                Some(distance) => return Err(outside(distance, bytes.len())),
                None if (bytes.len() as u64) < look => break window.end(),
                // To be sure of a start, a function may need the record that follows it.
                None if look / 2 >= self.longest => break from + look,
                None => look *= 2,
            }
        };
        if start.saturating_sub(from) > self.longest { Err(self.too_long(from)) } else { Ok(start) }
    }

    #[cold]
    fn too_long(&self, at: u64) -> Error {
        let cause = format!("the line or record at byte {at} has more than {} bytes", self.longest);
        Error::new(ErrorKind::InvalidData, cause)
            .hint("if the file is of the right format, raise `longest_record`")
    }
}

#[cold]
fn outside(distance: usize, len: usize) -> Error {
    Error::invalid(format!("the function gave {distance} for {len} bytes"))
        .hint("it must give at least 1, and no more than it was shown")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sharedfp_testkit::seeded;

    use super::*;

    fn line(bytes: &[u8]) -> Option<usize> {
        memchr::memchr(b'\n', bytes).map(|at| at + 1)
    }

    /// Deals the ranges of `text` to two ranks, and joins what they get.
    fn cut(text: &[u8], [origin, size, longest]: [u64; 3], follows: bool) -> Result<Vec<u8>> {
        let read = |offset: u64, buffer: &mut [u8]| {
            let rest = text.get(offset as usize..).unwrap_or_default();
            let len = rest.len().min(buffer.len());
            buffer[..len].copy_from_slice(&rest[..len]);
            Ok(len)
        };
        let mut cutters = [Cutter::new(line, longest), Cutter::new(line, longest)];
        let (mut joined, mut start) = (Vec::new(), origin);
        for index in 0.. {
            let range = origin + index * size..origin + (index + 1) * size;
            let (cutter, records) = (&mut cutters[usize::from(index % 3 == 0)], range.clone());
            let records = if follows {
                let followed = cutter.follow(start, range.clone(), Window::load(records, read)?)?;
                start = followed.1;
                followed.0
            } else {
                cutter.search(origin, records, read)?
            };
            assert_eq!(records.is_some(), range.start < text.len() as u64);
            let Some((offset, bytes)) = records else { break };
            assert_eq!(offset, origin + joined.len() as u64);
            assert!(bytes.is_empty() || range.contains(&offset));
            assert!(bytes.last().is_none_or(|&it| it == b'\n') || text.ends_with(&bytes));
            joined.extend(bytes);
        }
        Ok(joined)
    }

    proptest! {
        #![proptest_config(seeded(200))]

        #[test]
        fn every_byte_comes_once_unless_a_line_is_too_long(
            lens in prop::collection::vec(prop_oneof![9 => 0..9usize, 1 => 4090..9000usize], 0..12),
            (origin, size) in (0..9u64, prop_oneof![1..20u64, 4000..20_000u64]),
            (slack, follows) in (0..3u64, any::<bool>()),
        ) {
            let text = lens.iter().map(|&len| "x".repeat(len)).collect::<Vec<_>>().join("\n");
            let rest = text.get(origin as usize..).unwrap_or_default();
            let longest = rest.split_inclusive('\n').map(str::len).max().unwrap_or(0) as u64;
            let limit = (longest + slack).saturating_sub(1);
            match cut(text.as_bytes(), [origin, size, limit], follows) {
                Ok(joined) => prop_assert!(limit >= longest && joined == rest.as_bytes()),
                Err(error) => prop_assert!(limit < longest, "{error}"),
            }
        }
    }
}
