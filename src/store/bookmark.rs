//! How far a pipeline's output is whole, in a hidden file beside it.
//!
//! The file is a header with the format's version, and five little-endian words: the fields of a
//! [`Bookmark`], a checksum of the output's last bytes before its end, and one of those four words. It is
//! written in place, in one sector. A damaged one counts as none.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use super::staged::hidden_beside;
use super::{Access, PlainFile, check_size_limit, lookup};
use crate::hash::{checksum, checksum_of};
use crate::{Error, Result};

const KIND: &[u8] = b"sharedfp bookmark ";
const VERSION: &[u8] = b"1\n";
/// How much of the output is compared, to tell whether another program has written it since.
const TAIL: u64 = 4096;

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct Bookmark {
    /// The first chunk that is still to do.
    pub index: u64,
    /// Where its result goes.
    pub end: u64,
    /// A digest of the input.
    pub input: u64,
}

impl Bookmark {
    pub fn path(output: &PlainFile) -> PathBuf {
        hidden_beside(&output.real_path(), "bookmark")
    }

    /// The one at `path`, if the `output` still has what it speaks of.
    pub fn read(path: &Path, output: &PlainFile) -> Result<Option<Self>> {
        if output.is_new() {
            return Ok(None);
        }
        let mut text = Vec::new();
        let read = |file: File| file.take(TAIL).read_to_end(&mut text).map_err(Error::os);
        match lookup::open(path, Access::READ).and_then(read) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.about(path)),
            _ => {}
        }
        let Some(rest) = text.strip_prefix(KIND).filter(|it| it.contains(&b'\n')) else {
            return Ok(None);
        };
        let Some(words) = rest.strip_prefix(VERSION) else {
            let later = Error::new(ErrorKind::InvalidData, "a later release wrote this bookmark");
            return Err(later.about(path).hint("go on with that release, or remove the output"));
        };
        let words = Vec::from_iter(words.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        let [index, end, input, ..] = words[..] else { return Ok(None) };
        let found = Self { index, end, input };
        Ok((end <= output.fetch_len()? && words == found.words(output)?).then_some(found))
    }

    /// All of the `output` before its end must be durable.
    pub fn write(self, path: &Path, output: &PlainFile) -> Result<()> {
        let text =
            [KIND, VERSION, self.words(output)?.map(u64::to_le_bytes).as_flattened()].concat();
        check_size_limit(text.len() as u64)?;
        let opened = File::options().write(true).create(true).truncate(false).open(path);
        let written =
            opened.and_then(|mut file| file.write_all(&text).and_then(|()| file.sync_data()));
        written.map_err(|it| {
            Error::os(it).about(path).hint("that is where a restart finds its bookmark")
        })
    }

    fn words(self, output: &PlainFile) -> Result<[u64; 5]> {
        let (Self { index, end, input }, mut tail) = (self, vec![0; self.end.min(TAIL) as usize]);
        if end > 0 && output.can_read() {
            // Other hosts have written there.
            output.invalidate(false);
            output.read_at(end - tail.len() as u64, &mut tail)?;
        }
        let tail = checksum(&tail);
        Ok([index, end, input, tail, checksum_of([index, end, input, tail])])
    }
}
