//! A temporary file for bytes that a rank cannot write yet, and has no more memory for. To wait for
//! room instead could hang: the others may be waiting for this rank in a call of the program's.

use std::os::unix::fs::FileExt;
use std::{env, fs, io};

use crate::{Error, Result};

/// What a rank keeps in memory before it spills.
pub const MOST_IN_MEMORY: usize = 8 << 20;

#[derive(Debug, Default)]
pub struct Spill {
    /// It has no name, and is made for the first bytes.
    pub file: Option<fs::File>,
    pub len: u64,
}

impl Spill {
    /// Gives where the bytes start.
    pub fn append(&mut self, bytes: &[u8]) -> Result<u64> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok).map_err(failed)?;
        self.file.insert(file).write_all_at(bytes, self.len).map_err(failed)?;
        self.len += bytes.len() as u64;
        Ok(self.len - bytes.len() as u64)
    }

    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.iter().try_for_each(|file| file.read_exact_at(buffer, offset)).map_err(failed)
    }
}

#[cold]
fn failed(error: io::Error) -> Error {
    let folder = env::temp_dir();
    Error::os(error).hint(format_args!("that was keeping records in {folder:?}, so set TMPDIR"))
}
