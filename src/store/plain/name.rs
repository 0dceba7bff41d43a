//! What has become of the name of an open file.

use std::fs;
use std::io::ErrorKind;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::PlainFile;
use crate::store::fs::real_path;
use crate::store::refresh_name;
use crate::{Error, Result};

impl PlainFile {
    /// Its path now, with no links in it.
    pub fn real_path(&self) -> PathBuf {
        self.file().map_or_else(|_| self.path.clone(), |file| real_path(&file, &self.path))
    }

    /// The same, if this file is still there.
    #[cfg(feature = "drop-in")]
    pub fn present_path(&self) -> Option<PathBuf> {
        let path = self.real_path();
        refresh_name(&path, self.access.coherence).ok()?;
        self.identity.is(&fs::metadata(&path).ok()?).then_some(path)
    }

    pub fn has_one_name(&self) -> bool {
        self.file().is_ok_and(|file| file.metadata().is_ok_and(|it| it.nlink() <= 1))
    }

    /// Whether its name has passed to another file, or to none, since it was opened.
    pub fn was_replaced(&self) -> bool {
        refresh_name(&self.path, self.access.coherence).is_ok()
            && match fs::metadata(&self.path) {
                Ok(named) => !self.identity.is(&named),
                // So it seems when the name passes on once more during this look-up. A new
                // file is left out, since an opening that fails removes it.
                Err(error) => {
                    !self.is_new
                        && matches!(
                            error.kind(),
                            ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle
                        )
                }
            }
    }

    /// The same for a file that stays, even if it is new.
    pub fn has_lost_name(&self) -> bool {
        self.was_replaced() || self.is_new && !self.path.try_exists().unwrap_or(false)
    }

    /// Whether it has no name left. One that was only renamed has.
    pub fn was_removed(&self) -> bool {
        let Some(file) = self.file().ok().filter(|_| self.is_regular) else { return false };
        // A client keeps an open file that its own host removes under such a name.
        let link = self.real_path();
        let name = link.file_name().unwrap_or_default().to_string_lossy();
        let is_hidden =
            self.identity.file_system().hidden_prefix.is_some_and(|it| name.starts_with(it));
        match self.refresh_len().and_then(|()| file.metadata().map_err(Error::os)) {
            Ok(metadata) => metadata.nlink() == 0 || is_hidden && link != self.path,
            Err(error) => {
                matches!(error.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle)
            }
        }
    }

    /// Removes the file's name, unless that is gone or has passed to another file.
    pub fn remove(&self) -> Result<()> {
        refresh_name(&self.path, self.access.coherence)?;
        let removed = fs::metadata(&self.path).and_then(|named| {
            let is_ours = self.is_regular && self.identity.is(&named);
            if is_ours { fs::remove_file(&self.path) } else { Ok(()) }
        });
        match removed {
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::os(error)),
            _ => Ok(()),
        }
    }
}
