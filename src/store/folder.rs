use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use crate::{Error, Result};

/// The folder that holds a file's name. It is `None` for a folder without read permission, which cannot be opened.
#[derive(Debug)]
pub struct Folder(Option<File>);

impl Folder {
    /// `path` is absolute.
    pub fn of(path: &Path) -> Result<Self> {
        match path.parent().map(File::open).transpose() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(Self(None)),
            opened => opened.map(Self).map_err(explain),
        }
    }

    /// Makes its names durable, on the file systems that can.
    pub fn sync(self) -> Result<()> {
        match self.0.map_or(Ok(()), |folder| folder.sync_all()) {
            Err(error)
                if !matches!(
                    error.kind(),
                    ErrorKind::PermissionDenied | ErrorKind::InvalidInput
                ) =>
            {
                Err(explain(error))
            }
            _ => Ok(()),
        }
    }
}

fn explain(error: io::Error) -> Error {
    Error::os(error).hint("that was the file's folder")
}
