//! Which bytes of a file, or of a buffer, a rank sees.
//!
//! Every view is a short list of blocks, repeated by nested loops, of which the outermost never
//! ends. It stays in that form: [`locate`] does arithmetic on it and [`copy`] walks it.

mod copy;
mod locate;
mod shapes;
#[cfg(test)]
mod tests;

use bytemuck::{Pod, Zeroable};

pub use self::copy::copy_short;
pub use self::locate::Run;
pub use self::shapes::Order;
use crate::hash::fingerprint;
use crate::layout::MAX_OFFSET;
use crate::{Error, Result};

/// The bytes that a rank sees, of a file or of a buffer in memory.
///
/// Offsets under a view count only the bytes that it shows. Each pattern starts at a displacement,
/// in bytes, and repeats without end. Its size in memory does not depend on how much it shows. No
/// call here is collective.
///
/// ```
/// use sharedfp::{File, View};
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("samples");
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
///
/// let mut file = File::create(&world, path)?;
/// let (rank, size) = (file.rank() as u64, file.size() as u64);
/// // The ranks' samples alternate.
/// file.set_view(View::strided(8 * rank, 8, 8 * size)?)?;
/// file.write_at_all(0, &[0.5f64; 1000])?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Rules
///
/// - Patterns repeat without end, as in MPI. One that overlaps itself, overflows or has a zero stride
///   is refused.
/// - A seek from the end counts from the first byte that the view shows past the file's last one.
/// - In atomic mode a call locks everything from its first byte to its last, holes included.
/// - A view can describe memory too, in the calls that end in `_from` and `_into`. The buffer must be
///   exactly the array, or hold whole repetitions of another pattern.
///
/// # Holes
///
/// A rank never writes holes by itself, because another may own them. So fine blocks take a system call
/// each, unless [`gather_writes`](crate::OpenOptions::gather_writes) or a collective call joins them with
/// other ranks'. A collective call also [fills the holes](crate::OpenOptions::rewrite_holes) where that is safe.
///
/// On ext4, XFS, Btrfs, F2FS, tmpfs and overlayfs, where all writers share a page, runs of 32 or more
/// blocks that start at most 2 KiB apart are stored through a mapping, 1,024 to a call. The kernel does
/// the copying, so a full disk is an error and never a `SIGBUS`. That takes
/// permission to read the file, and `process_vm_readv`, and is not done across stripes of subfiles.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct View {
    /// Where the first byte that it shows is.
    start: u64,
    /// In order, apart, and not empty. The first is at 0. None at all if it shows nothing.
    blocks: Vec<Block>,
    /// From the innermost out. None if it shows nothing, or everything from `start` on.
    loops: Vec<Loop>,
    /// The bytes that it shows below the largest offset.
    limit: u64,
    /// For a subarray, where the first array ends.
    array_end: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
struct Block {
    offset: u64,
    len: u64,
    /// The lengths of the blocks before it.
    before: u64,
}

/// Repeats the loop inside it, or the blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
struct Loop {
    count: u64,
    /// At least the span of one repetition.
    stride: u64,
    /// The bytes that one repetition shows.
    shows: u64,
}

/// The whole file.
impl Default for View {
    fn default() -> Self {
        Self::from_offset(0)
    }
}

impl View {
    /// A view that shows nothing, for a rank that has no part in a collective call.
    pub fn empty() -> Self {
        Self { start: 0, blocks: Vec::new(), loops: Vec::new(), limit: 0, array_end: None }
    }

    fn from_offset(start: u64) -> Self {
        let limit = MAX_OFFSET - start;
        Self {
            start,
            blocks: vec![Block { offset: 0, len: limit, before: 0 }],
            loops: Vec::new(),
            limit,
            array_end: None,
        }
    }

    /// The end of the offsets under this view.
    #[inline]
    pub(crate) fn limit(&self) -> u64 {
        self.limit
    }

    /// Where it starts, if it has no holes.
    #[inline]
    pub(crate) fn as_contiguous(&self) -> Option<u64> {
        self.loops.is_empty().then_some(self.start)
    }

    /// How many bytes it shows of `buffer`, if that has the right length for it.
    pub(crate) fn shown_of(&self, buffer: &[u8]) -> Result<usize> {
        let len = buffer.len() as u64;
        let shown = self.shown_before(len);
        let period = self.loops.last().map_or(1, |outermost| outermost.shows);
        let cause = match self.array_end {
            Some(end) if end != len => {
                format!("the buffer has {len} bytes and its view's array {end}")
            }
            _ if shown.is_multiple_of(period) => return Ok(shown as usize),
            _ => format!("a buffer of {len} bytes ends in the middle of its view's pattern"),
        };
        Err(Error::invalid(cause).hint("check the shape and the element size"))
    }

    /// About how many bytes in a row it shows.
    pub(crate) fn grain(&self) -> u64 {
        self.loops.first().map_or(u64::MAX, |innermost| innermost.shows / self.blocks.len() as u64)
    }

    /// What it shows, as a message to another rank.
    pub(crate) fn encode(&self) -> Vec<u64> {
        self.with_encoded(|parts| parts.concat())
    }

    /// The bytes of that message.
    pub(crate) fn encoded_len(&self) -> usize {
        self.with_encoded(|parts| parts.into_iter().map(size_of_val).sum())
    }

    /// A hash of that message.
    pub(crate) fn fingerprint(&self) -> u64 {
        self.with_encoded(|parts| fingerprint(parts))
    }

    fn with_encoded<T>(&self, read: impl FnOnce([&[u64]; 3]) -> T) -> T {
        let header = [self.start, self.limit, self.blocks.len() as u64];
        read([&header, bytemuck::cast_slice(&self.blocks), bytemuck::cast_slice(&self.loops)])
    }

    pub(crate) fn decode(words: &[u64]) -> Option<Self> {
        let (&[start, limit, blocks], rest) = words.split_first_chunk()?;
        let (blocks, loops) = rest.split_at_checked(3 * blocks as usize)?;
        let blocks = bytemuck::try_cast_slice(blocks).ok()?.to_vec();
        Some(Self {
            start,
            blocks,
            loops: bytemuck::try_cast_slice(loops).ok()?.to_vec(),
            limit,
            array_end: None,
        })
    }
}
