//! What a program can ask of a set.

use std::path::PathBuf;

/// How to stripe a file over subfiles; see [`OpenOptions::subfiling`](crate::OpenOptions::subfiling).
///
/// What is not set here comes from HDF5's environment variables. A set that exists keeps its own
/// stripe size and count, unless it is truncated. No call is collective.
///
/// ```
/// use sharedfp::{File, Subfiling};
/// # let dir = tempfile::tempdir()?;
/// # std::env::set_current_dir(&dir)?;
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
///
/// let mut options = File::options();
/// options.write(true).create(true).truncate(true);
/// options.subfiling(Subfiling::new().stripe_size(1 << 20).subfile_count(4));
/// let mut file = options.open(&world, "state")?;
/// file.write_ordered(&[0.5f64; 1000])?;
/// file.close()?;
///
/// // The layout now comes from the set.
/// let file = File::options().read(true).subfiling(Subfiling::new()).open(&world, "state")?;
/// assert_eq!(file.len()?, 8000 * file.size() as u64);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
#[must_use = "pass it to `OpenOptions::subfiling`"]
pub struct Subfiling {
    pub(super) stripe_size: Option<u64>,
    pub(super) subfile_count: Option<usize>,
    pub(crate) folder: Option<PathBuf>,
    pub(super) concentrators: Option<Concentrators>,
    pub(super) always_concentrate: bool,
}

/// Which ranks own the subfiles, and serve those that cannot see them. No more are chosen than
/// there are ranks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Concentrators {
    /// The lowest so many ranks of each node. The default is one.
    PerNode(usize),
    /// Ranks 0, n, 2n and so on.
    EveryNthRank(usize),
    /// So many, spread over the nodes and then within each.
    Total(usize),
}

impl Subfiling {
    /// Leaves everything to the variables, the defaults, or the set that exists.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how many bytes in a row go to one subfile. The default is 32 MiB.
    pub fn stripe_size(self, bytes: u64) -> Self {
        Self { stripe_size: Some(bytes), ..self }
    }

    /// Sets the number of subfiles, from 1 to 65,536. The default is one for each concentrator.
    pub fn subfile_count(self, count: usize) -> Self {
        Self { subfile_count: Some(count), ..self }
    }

    /// Sets the subfiles' folder, which must exist and may be local to each node. A relative path
    /// starts at rank 0's working folder. The default is the stub's folder.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Chooses the concentrators.
    pub fn concentrators(self, concentrators: Concentrators) -> Self {
        Self { concentrators: Some(concentrators), ..self }
    }

    /// Sends all I/O through the concentrators, even from ranks that can see the subfiles. Each
    /// subfile is then open in one process only.
    pub fn always_concentrate(self, always: bool) -> Self {
        Self { always_concentrate: always, ..self }
    }
}
