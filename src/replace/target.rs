//! The file that is to be replaced, which need not exist.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, CWD, accessat};
use rustix::io::Errno;

use crate::store::lookup;
use crate::store::{MOST_LINKS, Permissions};

use crate::{Error, Result};

/// Where `path` leads. A symbolic link is followed even if it dangles, and so stays a link.
pub fn resolve(path: &Path) -> Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MOST_LINKS {
        let absolute = path::absolute(&path).map_err(Error::os)?;
        // `file_name` overlooks a final `/` or `/.`, which only a folder can have.
        let name =
            path.file_name().filter(|it| path.as_os_str().as_bytes().ends_with(it.as_bytes()));
        let (Some(folder), Some(name)) = (absolute.parent(), name) else {
            return Err(Error::os(Errno::ISDIR));
        };
        if !(lookup::exists(&absolute) && absolute.is_symlink()) {
            return Ok(folder.join(name));
        }
        path = folder.join(fs::read_link(&absolute).map_err(Error::os)?);
    }
    Err(Error::os(Errno::LOOP))
}

/// Those of the file at `path`, if there is one. Fails unless it is a regular file.
pub fn permissions(path: &Path) -> Result<Option<Permissions>> {
    match lookup::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::os(error)),
        Ok(file) if file.is_file() => Ok(Some(Permissions::of(path, &file))),
        Ok(file) if file.is_dir() => Err(Error::os(Errno::ISDIR)),
        Ok(_) => Err(Error::invalid("only a regular file can be replaced")
            .hint("open a device without `replace`")),
    }
}

/// A rename asks only for the right to change the folder, and would override a write protection.
pub fn check_writable(path: &Path) -> Result<()> {
    match accessat(CWD, path, sys::Access::WRITE_OK, AtFlags::EACCESS) {
        Err(error @ (Errno::ACCESS | Errno::PERM)) => Err(Error::os(error)),
        _ => Ok(()),
    }
}
