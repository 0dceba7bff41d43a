use std::fs::File;
use std::path::{self, Path, PathBuf};

use tempfile::NamedTempFile;

use crate::storage::Folder;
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
        builder.prefix(".sharedfp-").suffix(".part");
        // `tempfile_in` would hide the error's number.
        let folder = absolute.parent().unwrap_or(&absolute);
        let file = builder.make_in(folder, |path| File::create_new(path)).map_err(failed)?;
        fill(file.as_file())?;
        file.as_file().sync_data().map_err(failed)?;
        Ok(Self { file, path: absolute })
    }

    /// Gives it its name, which without `replaces` must still be free.
    pub fn publish(self, replaces: bool) -> Result<()> {
        let Self { file, path } = self;
        let named = if replaces { file.persist(&path) } else { file.persist_noclobber(&path) };
        // Closed first, so that the folder finds a descriptor.
        let named = named.map(drop).map_err(Error::os);
        named.and_then(|()| Folder::of(&path)?.sync()).map_err(|error| error.about(&path))
    }
}
