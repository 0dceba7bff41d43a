//! The id that a stub carries, which ties it to its config.
//!
//! The *mark* is the stub's whole content, so any tool that copies files keeps it. `h5fuse` writes
//! over a stub without truncating it, so a logical file that is shorter than the mark needs an empty
//! stub. The same id in an extended attribute then stands in.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use rustix::fs::{XattrFlags, fsetxattr};

use super::check_size_limit;
use crate::{Error, Result};

const PREFIX: &str = "sharedfp set ";
const DIGITS: usize = 16;

/// A stub that is open for reading and writing, and the id that it is to carry.
#[derive(Debug)]
pub struct Mark {
    pub stub: File,
    pub id: u64,
}

impl Mark {
    pub const LEN: u64 = (PREFIX.len() + DIGITS + 1) as u64;
    pub const ATTRIBUTE: &str = "user.sharedfp.id";

    pub fn format_id(id: u64) -> String {
        format!("{id:0DIGITS$x}")
    }

    pub fn parse_id(text: &[u8]) -> Option<u64> {
        let is_id = text.len() == DIGITS && text.iter().all(u8::is_ascii_hexdigit);
        u64::from_str_radix(str::from_utf8(text).ok().filter(|_| is_id)?, 16).ok()
    }

    /// The id, if `content` is a mark.
    pub fn parse(content: &[u8]) -> Option<u64> {
        Self::parse_id(content.strip_prefix(PREFIX.as_bytes())?.strip_suffix(b"\n")?)
    }

    /// Returns whether the file system took it.
    pub fn set_attribute(file: &File, id: u64) -> bool {
        fsetxattr(file, Self::ATTRIBUTE, Self::format_id(id).as_bytes(), XattrFlags::empty())
            .is_ok()
    }

    /// Makes the mark the stub's content, durably. After a failure, a stub is as it was.
    pub fn write(&self) -> Result<()> {
        let mut old = self.head().map_err(Error::os)?;
        if Self::parse(&old) != Some(self.id) {
            check_size_limit(Self::LEN)?;
            if old.len() as u64 > Self::LEN {
                // The attribute goes first, or a crash would leave an empty stub of an earlier set.
                Self::set_attribute(&self.stub, self.id);
                self.stub.set_len(0).map_err(Error::os)?;
                old.clear();
            }
            let mark = format!("{PREFIX}{}\n", Self::format_id(self.id));
            let written = self.stub.write_all_at(mark.as_bytes(), 0);
            written.and_then(|()| self.stub.sync_data()).map_err(|error| {
                let _ = self.stub.write_all_at(&old, 0).and(self.stub.set_len(old.len() as u64));
                Error::os(error)
            })?;
        }
        Self::set_attribute(&self.stub, self.id);
        Ok(())
    }

    /// Empties the stub, unless that would lose the id, or it has other content by now.
    pub fn erase(&self) -> io::Result<()> {
        if Self::parse(&self.head()?) == Some(self.id) && Self::set_attribute(&self.stub, self.id) {
            self.stub.sync_all()?;
            self.stub.set_len(0)?;
        }
        Ok(())
    }

    /// Enough of the content to tell a mark from a longer file.
    fn head(&self) -> io::Result<Vec<u8>> {
        let (mut stub, mut head) = (&self.stub, Vec::new());
        stub.rewind()?;
        stub.take(Self::LEN + 1).read_to_end(&mut head).map(|_| head)
    }
}
