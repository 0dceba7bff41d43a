//! What a replacement notes down, so that the next one can clear up after it.
//!
//! The file has one name for each target, so it is found without listing the folder. Each change
//! appends the whole state with a checksum, and the last whole state counts.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::hash::checksum;
use crate::store::lookup;
use crate::store::staged::{folder, hidden_beside};
use crate::store::{Access, check_size_limit};
use crate::subfiling::Parts;

use crate::{Error, Result};

const HEADER: &[u8] = b"sharedfp journal 1\n";
/// Far more than a few states with the longest paths.
const LONGEST: u64 = 1 << 20;

/// The state of one replacement.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Journal {
    /// Names the draft. No other replacement has it.
    pub token: u64,
    /// The target's folder, by which a journal that was copied or moved is known.
    folder: OsString,
    /// The draft's set, from before its first part is made.
    pub new: Option<Parts>,
    /// The target's set, from just before the rename.
    pub old: Option<Parts>,
}

impl Journal {
    pub fn new(target: &Path, token: u64) -> Self {
        Self { token, folder: folder(target).into(), new: None, old: None }
    }

    pub fn path(target: &Path) -> PathBuf {
        hidden_beside(target, "journal")
    }

    /// Makes the file, or returns `false` if there is one.
    pub fn create(&self, target: &Path) -> Result<bool> {
        let path = Self::path(target);
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            Err(error) => Err(Error::os(error).hint("a replacement makes files in its folder")),
            Ok(file) => {
                self.append(file, 0).map(|()| true).inspect_err(|_| _ = fs::remove_file(&path))
            }
        }
    }

    /// Notes the state durably, or returns `false` if the file is no longer this replacement's.
    pub fn update(&self, target: &Path) -> Result<bool> {
        match Self::open(target, Access { write: true, ..Access::READ })? {
            Some((file, text)) if Self::parse(&text).is_some_and(|it| it.token == self.token) => {
                self.append(file, text.len()).map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// What the file says. It is `None` if that is missing, or if its maker died before the first
    /// state was whole, and so before it made anything else.
    pub fn read(target: &Path) -> Result<Option<Self>> {
        let Some((file, text)) = Self::open(target, Access::READ)? else { return Ok(None) };
        let Some(mut journal) = Self::parse(&text) else { return Ok(None) };
        let first_folder = PathBuf::from(&journal.folder);
        let owner = file.metadata().map_err(Error::os)?.uid();
        // A copy names its original's sets, and another user's could name any.
        if !lookup::is_same(&first_folder, folder(target))
            || owner != rustix::process::geteuid().as_raw()
        {
            let beside = |parts: Parts| parts.beside(&first_folder, folder(target));
            (journal.new, journal.old) =
                (journal.new.and_then(beside), journal.old.and_then(beside));
            journal.folder = folder(target).into();
        }
        Ok(Some(journal))
    }

    /// Removes the file, unless a replacement with another token has made it.
    pub fn remove(target: &Path, token: Option<u64>) -> Result<()> {
        let text = Self::open(target, Access::READ)?.map(|(_, text)| text);
        match text.filter(|text| Self::parse(text).map(|it| it.token) == token) {
            Some(_) => lookup::remove_file(&Self::path(target)),
            None => Ok(()),
        }
    }

    fn open(target: &Path, access: Access) -> Result<Option<(File, Vec<u8>)>> {
        let (path, mut text) = (Self::path(target), Vec::new());
        let read = lookup::open(&path, access).and_then(|file| {
            (&file).take(LONGEST).read_to_end(&mut text).map(|_| file).map_err(Error::os)
        });
        match read {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(|file| Some((file, text))).map_err(|error| error.about(&path)),
        }
    }

    /// `file` stands at its end, after `len` bytes.
    fn append(&self, mut file: File, len: usize) -> Result<()> {
        let text = [if len == 0 { HEADER } else { &[] }, &self.to_record()].concat();
        check_size_limit((len + text.len()) as u64)?;
        file.write_all(&text).and_then(|()| file.sync_data()).map_err(Error::os)
    }

    fn to_record(&self) -> Vec<u8> {
        let state: Vec<u8> = bytemuck::pod_collect_to_vec(&crate::wire::encode(self));
        let [len, sum] = [state.len() as u64, checksum(&state)].map(u64::to_le_bytes);
        [&len, &sum, &state[..]].concat()
    }

    fn parse(text: &[u8]) -> Option<Self> {
        let mut rest = text.strip_prefix(HEADER)?;
        let next = || {
            let (&len, after) = rest.split_first_chunk()?;
            let (&sum, after) = after.split_first_chunk()?;
            let state;
            (state, rest) = after.split_at_checked(u64::from_le_bytes(len).try_into().ok()?)?;
            crate::wire::decode(state).ok().filter(|_| checksum(state) == u64::from_le_bytes(sum))
        };
        std::iter::from_fn(next).last()
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn the_last_whole_state_counts() {
        let target = Path::new("/run/state");
        let [first, second] = [1, 2].map(|token| Journal::new(target, token).to_record());
        let text = [HEADER, &first, &second].concat();
        let token = |text: &[u8]| Journal::parse(text).map(|it| it.token);
        assert_eq!(token(&text), Some(2));
        for len in 0..text.len() {
            let expected = (len >= HEADER.len() + first.len()).then_some(1);
            assert_eq!(token(&text[..len]), expected);
            let mut damaged = text.clone();
            damaged[len] ^= 1;
            assert_eq!(token(&damaged), expected);
        }
    }

    #[test]
    fn every_release_gives_it_the_same_name() {
        let path = Journal::path(Path::new("/run/a"));
        assert_eq!(path, Path::new("/run/.sharedfp-af63dc4c8601ec8c.journal"));
    }
}
