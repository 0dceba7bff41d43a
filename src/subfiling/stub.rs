//! What the file under the user's name says of itself.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::{config, hdf5};
use crate::layout::MAX_OFFSET;
use crate::store::lookup::{self, Attribute};
use crate::store::staged::is_left_over;
use crate::store::{Access, Mark, PlainFile};
use crate::{Error, Result};

const HEAD: usize = 4096;

/// Where a stub is, or a file that may be one.
#[derive(Debug, Clone)]
pub struct Stub {
    /// Absolute.
    pub folder: PathBuf,
    pub name: OsString,
}

/// What a file holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// The mark with this id.
    Mark(u64),
    /// As the stub of a very short set, or of one in format 1.
    Empty,
    /// HDF5's copy of the superblock.
    Hdf5,
    /// Anything else, so it is a plain file.
    Data,
}

impl Stub {
    pub fn at(path: &Path) -> Result<Self> {
        Self::named(&lookup::resolve(path)?)
    }

    /// The same for an absolute `path` that is no link.
    pub fn named(path: &Path) -> Result<Self> {
        let parts = path.parent().zip(path.file_name());
        let (folder, name) = parts.ok_or_else(|| Error::os(rustix::io::Errno::ISDIR))?;
        Ok(Self { folder: folder.into(), name: name.into() })
    }

    /// The regular files in `folder` that are not parts of a set, with their inodes.
    pub fn all_in(folder: &Path) -> Result<Vec<(Self, u64)>> {
        let entries = lookup::list(folder)?.into_iter();
        let files = entries.filter(|it| {
            it.file_type.is_none_or(|it| it.is_file())
                && config::stem_of(&it.name).is_none()
                && !is_left_over(&it.name)
        });
        Ok(files.map(|it| (Self { folder: folder.into(), name: it.name }, it.inode)).collect())
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(&self.name)
    }

    /// The id of the set whose stub this is, or was until it was filled.
    pub fn id(&self) -> Result<Option<u64>> {
        let path = self.path();
        let file = match lookup::metadata(&path) {
            Err(error) if lookup::is_out_of_reach(error.kind()) => return Ok(None),
            file => file.map_err(Error::os)?,
        };
        if file.len() == Mark::LEN
            && let Content::Mark(id) = Content::of(&path)?
        {
            return Ok(Some(id));
        }
        Ok(if let Attribute::Id(id) = lookup::attribute(&path)? { Some(id) } else { None })
    }

    /// Whether it could be a stub that only names and inodes tie to a config.
    pub fn is_unmarked(&self) -> bool {
        let content = Content::of(&self.path());
        matches!((content, self.id()), (Ok(Content::Empty | Content::Hdf5), Ok(None)))
    }
}

impl Content {
    /// Takes one small read, unless it is an HDF5 file with driver information.
    pub fn of(path: &Path) -> Result<Self> {
        let metadata = lookup::metadata(path).map_err(Error::os)?;
        if !metadata.is_file() || metadata.len() < Mark::LEN {
            let is_empty = metadata.is_file() && metadata.len() == 0;
            return Ok(if is_empty { Self::Empty } else { Self::Data });
        }
        let file = match lookup::open(path, Access::READ) {
            // A file that may only be written must still open.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => return Ok(Self::Data),
            file => file?,
        };
        let read = |offset: u64, len: usize| {
            let mut bytes = Vec::with_capacity(len);
            if offset < metadata.len() {
                (&file).seek(SeekFrom::Start(offset))?;
                (&file).take(len as u64).read_to_end(&mut bytes)?;
            }
            Ok(bytes)
        };
        Self::from_reads(read)
    }

    /// The same for a file that is open, with no look-up.
    pub fn of_open(file: &PlainFile) -> Result<Self> {
        let read = |offset: u64, len: usize| {
            let mut bytes = vec![0; len];
            let read = if offset <= MAX_OFFSET - len as u64 {
                file.read_at(offset, &mut bytes)?
            } else {
                0
            };
            bytes.truncate(read);
            Ok(bytes)
        };
        if file.can_read() { Self::from_reads(read) } else { Self::of(file.path()) }
    }

    fn from_reads(read: impl Fn(u64, usize) -> io::Result<Vec<u8>>) -> Result<Self> {
        let head = read(0, HEAD).map_err(Error::os)?;
        Ok(match Mark::parse(&head) {
            Some(id) => Self::Mark(id),
            None if head.is_empty() => Self::Empty,
            None if hdf5::is_stub(&head, read).map_err(Error::os)? => Self::Hdf5,
            None => Self::Data,
        })
    }
}
