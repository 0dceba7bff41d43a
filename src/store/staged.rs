use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path, PathBuf};

use rustix::fs::{AtFlags, CWD, OFlags, linkat};
use tempfile::{Builder, NamedTempFile, TempPath};

use super::Folder;
use crate::hash::{checksum, unique_number};
use crate::{Error, Result};

/// What the names of our temporary files start with.
const HIDDEN: &str = ".sharedfp-";
/// The endings of a replacement that was given up, and of a spare name of an old file.
pub const DISCARDED: &str = "discarded";
pub const SPARE: &str = "old";
const PART: &str = "part";

/// A file that gets its name only once it is whole and durable. Dropping it removes it.
///
/// Until then it has no name at all, so a kill leaves nothing. Some file systems, such as NFS,
/// cannot do that, and there it has a hidden one.
#[derive(Debug)]
pub struct Staged {
    file: File,
    hidden: Option<TempPath>,
    path: PathBuf,
}

impl Staged {
    pub fn write(path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<Self> {
        Self::write_numbered(path, unique_number(), fill)
    }

    /// The same, where a kill can only leave the [`hidden_path`](Self::hidden_path) with `number`.
    pub fn write_numbered(
        path: &Path,
        number: u64,
        fill: impl FnOnce(&File) -> Result<()>,
    ) -> Result<Self> {
        let failed = |error| Error::os(error).about(path);
        let path = path::absolute(path).map_err(failed)?;
        let nameless = File::options()
            .write(true)
            .custom_flags(OFlags::TMPFILE.bits().cast_signed())
            .open(folder(&path));
        let (file, hidden) = match nameless {
            Ok(file) if link_to(&file).exists() => (file, None),
            _ => {
                let named = make_hidden(&path, number, |name| File::create_new(name));
                let (file, name) = named.map_err(failed)?.into_parts();
                (file, Some(name))
            }
        };
        fill(&file)?;
        file.sync_data().map_err(failed)?;
        Ok(Self { file, hidden, path })
    }

    pub fn hidden_path(path: &Path, number: u64) -> PathBuf {
        folder(path).join(hidden_name(number, PART))
    }

    /// Gives it its name, which without `replaces` must still be free.
    pub fn publish(mut self, replaces: bool) -> Result<()> {
        let named = self.take_name(replaces).map_err(Error::os);
        // Closed first, so that the folder finds a descriptor.
        drop(self.file);
        named.and_then(|()| Folder::of(&self.path)?.sync()).map_err(|error| error.about(&self.path))
    }

    fn take_name(&mut self, replaces: bool) -> io::Result<()> {
        let (source, path) = (link_to(&self.file), &self.path);
        let link = |name: &Path| -> io::Result<()> {
            Ok(linkat(CWD, &source, CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        let hidden = match self.hidden.take() {
            Some(hidden) => hidden,
            None => match link(path) {
                // Only a rename replaces a file atomically, and that needs a name to start from.
                Err(error) if replaces && error.kind() == ErrorKind::AlreadyExists => {
                    make_hidden(path, unique_number(), link)?.into_temp_path()
                }
                linked => return linked,
            },
        };
        Ok(if replaces { hidden.persist(path) } else { hidden.persist_noclobber(path) }?)
    }
}

pub fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn link_to(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn hidden_name(number: u64, ending: &str) -> String {
    format!("{HIDDEN}{number:016x}.{ending}")
}

/// The hidden file that belongs to `path`. It is found without listing the folder, by every release.
pub fn hidden_beside(path: &Path, ending: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default();
    folder(path).join(hidden_name(checksum(name.as_bytes()), ending))
}

fn make_hidden<F>(
    path: &Path,
    number: u64,
    make: impl FnMut(&Path) -> io::Result<F>,
) -> io::Result<NamedTempFile<F>> {
    Builder::new().prefix(&hidden_name(number, PART)).rand_bytes(0).make_in(folder(path), make)
}

/// Whether this is the name of a discarded draft, or a spare one. Neither keeps a set.
pub fn is_left_over(name: &OsStr) -> bool {
    name.as_bytes().starts_with(HIDDEN.as_bytes())
        && [DISCARDED, SPARE].iter().any(|it| name.as_bytes().ends_with(it.as_bytes()))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn the_folder_never_shows_an_unpublished_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("config");
        let files = || fs::read_dir(&dir).unwrap().count();
        let stage = |text: &str| {
            Staged::write(&path, |mut file| file.write_all(text.as_bytes()).map_err(Error::os))
        };
        let first = stage("first").unwrap();
        assert_eq!(files(), 0);
        first.publish(false).unwrap();
        let refused = stage("second").unwrap().publish(false).unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::AlreadyExists);
        assert_eq!((files(), fs::read(&path).unwrap()), (1, b"first".into()));
        stage("third").unwrap().publish(true).unwrap();
        assert_eq!((files(), fs::read(&path).unwrap()), (1, b"third".into()));
    }
}
