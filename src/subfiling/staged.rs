use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use crate::storage::sync_name;
use crate::{Error, Result};

/// A file that gets its name only once it is whole and durable. Dropping it removes it.
#[derive(Debug)]
pub struct Staged {
    file: NamedTempFile,
    path: PathBuf,
}

impl Staged {
    pub fn write(path: &Path, fill: impl FnOnce(&File) -> Result<()>) -> Result<Self> {
        let failed = |error| Error::os(error).about(path);
        let absolute = path::absolute(path).map_err(failed)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix(".sharedfp-").suffix(".part").permissions(Permissions::from_mode(0o666));
        let file = builder.tempfile_in(absolute.parent().unwrap_or(&absolute)).map_err(failed)?;
        fill(file.as_file())?;
        file.as_file().sync_data().map_err(failed)?;
        Ok(Self { file, path: absolute })
    }

    /// Gives it its name, which without `replaces` must still be free.
    pub fn publish(self, replaces: bool) -> Result<()> {
        let Self { file, path } = self;
        let named = if replaces { file.persist(&path) } else { file.persist_noclobber(&path) };
        named.map_err(Error::os).and_then(|_| sync_name(&path)).map_err(|error| error.about(&path))
    }
}
