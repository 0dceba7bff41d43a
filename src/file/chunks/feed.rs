//! Cuts streams into chunks, one after another.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use sharedfp_rma::sync::lock;

use super::Chunk;
use super::cutting::Cutting;
use crate::layout::cutter::Window;
use crate::stage::Digests;
use crate::store::{Coherence, refresh_content};
use crate::{Error, Result};

/// One message holds this much.
const LONGEST_CHUNK: usize = 1 << 30;

pub type Open = Box<dyn FnMut(&Path) -> io::Result<Box<dyn Read + Send>> + Send>;
pub type Find = Box<dyn FnMut(&[u8]) -> Option<usize> + Send>;
type Fill = Box<dyn FnMut(u64, &mut [u8]) -> Result<usize> + Send>;

pub struct Feed {
    pub cutting: Cutting<Find>,
    names: Vec<PathBuf>,
    open: Open,
    input: usize,
    /// What has been read of that stream, and is in no chunk yet.
    window: Option<Window<Fill>>,
    /// How many chunks it has cut.
    pub count: u64,
    failure: Option<Error>,
    trail: Option<Arc<Mutex<Trail>>>,
}

/// The checksum of all chunks before each index, as far as that may still be asked for.
struct Trail {
    sums: VecDeque<(u64, u32)>,
    hasher: crc32fast::Hasher,
}

impl Feed {
    pub fn new(names: Vec<PathBuf>, open: Open, cutting: Cutting<Find>) -> Self {
        Self { cutting, names, open, input: 0, window: None, count: 0, failure: None, trail: None }
    }

    /// Once it has failed, it always does.
    pub fn take(&mut self) -> Result<Option<Chunk>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        // The other ranks must hear of a panic in the program's functions.
        let cut = panic::catch_unwind(AssertUnwindSafe(|| self.cut()));
        let cut = cut.unwrap_or_else(|_| Err(Error::new(ErrorKind::Other, "its reader panicked")));
        cut.map_err(|it| self.failure.insert(it.about(&self.names[self.input]).on_rank(0)).clone())
    }

    pub fn is_resumed(&self) -> bool {
        self.trail.is_some()
    }

    /// From now on it keeps checksums, since a stream is known only by what has been read of it.
    pub fn digests(&mut self) -> Digests {
        let trail = Trail { sums: [(0, 0)].into(), hasher: crc32fast::Hasher::new() };
        let trail = Arc::clone(self.trail.insert(Arc::new(trail.into())));
        Box::new(move |index| {
            let sums = &mut lock(&trail).sums;
            sums.drain(..sums.partition_point(|it| it.0 < index));
            sums.front().filter(|it| it.0 == index).map(|it| it.1.into())
        })
    }

    fn cut(&mut self) -> Result<Option<Chunk>> {
        while let Some(name) = self.names.get(self.input) {
            let mut window = match self.window.take() {
                Some(window) => window,
                None => {
                    // Most names are paths, which `open` would read from this host's cache.
                    refresh_content(name, Coherence::Detect)
                        .or_else(|error| if name.exists() { Err(error) } else { Ok(()) })?;
                    Window::at(0, fill_from((self.open)(name).map_err(Error::os)?))
                }
            };
            let Cutting { size, has_turns, cutter } = &mut self.cutting;
            let (offset, bytes) = cutter.take_front(&mut window, *size, *has_turns)?;
            if bytes.is_empty() {
                self.input += 1;
                continue;
            } else if bytes.len() > LONGEST_CHUNK {
                return Err(Error::invalid(format!("the chunk at byte {offset} is over 1 GiB")));
            }
            (self.window, self.count) = (Some(window), self.count + 1);
            if let Some(Trail { sums, hasher }) = self.trail.as_deref().map(lock).as_deref_mut() {
                hasher.update(&offset.to_le_bytes());
                hasher.update(&bytes);
                sums.push_back((self.count, hasher.clone().finalize()));
            }
            return Ok(Some(Chunk { index: self.count - 1, input: self.input, offset, bytes }));
        }
        Ok(None)
    }
}

/// It fills all of a buffer, unless the stream ends.
fn fill_from(mut stream: Box<dyn Read + Send>) -> Fill {
    Box::new(move |offset, buffer| {
        let mut len = 0;
        while len < buffer.len() {
            match stream.read(&mut buffer[len..]) {
                Ok(0) => break,
                Ok(read) => len += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    let (kind, place) =
                        (error.kind(), format!("after {} bytes", offset + len as u64));
                    return Err(Error::os(error).concerning(kind, &place));
                }
            }
        }
        Ok(len)
    })
}
