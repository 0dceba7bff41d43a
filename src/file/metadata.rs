//! The shared metadata cache.

use bytemuck::Pod;

use super::{File, Transfer};
use crate::context::Home;
use crate::layout::end_of;
use crate::protocol::cache::Cache;
use crate::stage::BehindCache;
use crate::{Error, Result};

/// A network file system or a concentrator shows its limit only by refusing a write. None is known
/// whose limit is below this.
const SURE_LEN: u64 = 1 << 40;

impl File {
    /// The file's metadata cache, which needs
    /// [`OpenOptions::metadata_cache`](crate::OpenOptions::metadata_cache). Not collective.
    pub fn metadata_cache(&self) -> Result<MetadataCache<'_>> {
        self.independent("metadata_cache", || match &self.engine.stages.cache {
            Some(cache) => Ok(MetadataCache { file: self, cache }),
            None => {
                Err(Error::unsupported("the file has none")
                    .hint("open it with `metadata_cache(size)`"))
            }
        })
    }
}

/// Small pieces of a file, kept by rank 0 or a set-aside rank, that every rank sees as soon as they are written.
///
/// Where pieces overlap, the newer bytes win. The cache is written out when it is full, and by the
/// file's `flush`, `sync`, `seek_shared`, `set_len`, `preallocate`, `set_atomic` and `close`. If that fails,
/// it keeps everything, but for what `set_len` has cut off. A crash loses what it holds.
///
/// The file's other calls don't see the cached bytes, and are overwritten by them. The cache takes no range
/// locks either, even in atomic mode. So keep the two to different bytes, or flush in between.
///
/// A call of up to 4 KiB takes effect at once; a longer write goes straight to the file. No call is
/// collective.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("data");
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
/// let mut options = sharedfp::File::options();
/// options.read(true).write(true).create(true).metadata_cache(1 << 20);
/// let file = options.open(&world, path)?;
/// let cache = file.metadata_cache()?;
/// cache.write_at(8 * file.rank() as u64, &[42u64])?;
/// # let mut entry = [0u64];
/// cache.read_at(8 * file.rank() as u64, &mut entry)?;
/// # assert_eq!(entry, [42]);
/// file.close()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// Once a rank is closing the file, it can neither write here nor take a lock:
///
/// ```compile_fail,E0505
/// # fn late(file: sharedfp::File) -> sharedfp::Result<()> {
/// let cache = file.metadata_cache()?;
/// file.close()?;
/// cache.write_at(0, b"too late")?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, Copy)]
pub struct MetadataCache<'f> {
    file: &'f File,
    cache: &'f Cache<Home>,
}

impl MetadataCache<'_> {
    /// Writes `data` at `offset`. A piece past what the file system or `ulimit -f` allows is
    /// refused at once. To find that out, one that lengthens a file past 1 TiB is not cached.
    pub fn write_at<T: Pod>(&self, offset: u64, data: &[T]) -> Result<Transfer> {
        let data: &[u8] = bytemuck::cast_slice(data);
        self.file.independent("MetadataCache::write_at", || {
            let engine = &self.file.engine;
            let end = self.file.writable().and(end_of(offset, data.len() as u64))?;
            if !data.is_empty() {
                // A piece that the file can never take would fail every write-out.
                engine.store.check_write(offset, data.len())?;
                if end > SURE_LEN && end > engine.store.len()? {
                    self.cache.write_through(&BehindCache(engine), offset, data)?;
                } else {
                    self.cache.write_at(&BehindCache(engine), offset, data)?;
                }
            }
            Ok(Transfer { offset, bytes: data.len() })
        })
    }

    /// Reads at `offset`. Only bytes that are not cached come from the file, and they stay out.
    pub fn read_at<T: Pod>(&self, offset: u64, buffer: &mut [T]) -> Result<Transfer> {
        let buffer: &mut [u8] = bytemuck::cast_slice_mut(buffer);
        self.file.team.handle.note_poll();
        self.file.independent("MetadataCache::read_at", || {
            self.file.readable().and(end_of(offset, buffer.len() as u64))?;
            Ok(Transfer {
                offset,
                bytes: self.cache.read_at(&BehindCache(&self.file.engine), offset, buffer)?,
            })
        })
    }

    /// Hands all ranks' cached pieces to the operating system.
    pub fn flush(&self) -> Result<()> {
        self.file.independent("MetadataCache::flush", || {
            self.cache.flush(&BehindCache(&self.file.engine))
        })
    }
}
