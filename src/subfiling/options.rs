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
///
/// # Variables
///
/// An option counts for more than a variable, and a variable for more than its older name. Numbers are decimal, or
/// hexadecimal after `0x`; a leading 0 does not make one octal, as it does in HDF5.
///
/// | `H5FD_SUBFILING_` | Older name, `H5_IOC_` | Sets |
/// |---|---|---|
/// | `STRIPE_SIZE` | `STRIPE_SIZE` | [`stripe_size`](Self::stripe_size) |
/// | `SUBFILE_PREFIX` | `SUBFILE_PREFIX` | [`folder`](Self::folder) |
/// | `CONFIG_FILE_PREFIX` | | The config's folder |
/// | `IOC_PER_NODE` | `COUNT_PER_NODE` | The [`concentrators`](Self::concentrators) on each node |
/// | `IOC_SELECTION_CRITERIA` | `SELECTION_CRITERIA` | `1:N` for every Nth rank, or `3:N` in all. `0:N` and a bare number change nothing. |
///
/// # Concentrators
///
/// Concentrator *i* mod *C* makes subfile *i*. A thread has one request of at most 256 KiB in flight, so memory is
/// bounded and its writes keep their order. A concentrator's error comes back to the caller, and names the subfile.
/// It answers one request at a time, so calls on a file or lock whose window it serves too can wait for a whole sync.
///
/// In collective calls the concentrators are the aggregators, each for its own subfiles, so bytes cross the network
/// once. That takes two or more with subfiles, stripes of 64 KiB or more, and neither `aggregators` nor
/// `collective_alignment` set.
///
/// # Finding a set
///
/// Subfiles are looked for where the config says, beside the config and the stub, at the same relative place, and in
/// the variable's folder. HDF5's config is looked for beside the stub, in the folders that `folder` and the variables
/// name, and in the stub's direct subfolders. Opening a moved set of ours for writing corrects its config.
///
/// To tell a stub from a plain file, opening or deleting any existing file reads its first 4 KiB, or its folder's
/// listing if it is empty. Removing a set looks at each file in the stub's folder. Each of these is an error that
/// names the parts:
///
/// - A stub without this option, or with it a file that has no config and is not truncated.
/// - An option that contradicts the set.
/// - A subfile that is missing, or that two nodes each have, unless readers have copies.
/// - A config that is damaged, of a later format or no regular file; or several that fit.
///
/// # Copies
///
/// - A copy whose subfiles are still the original's can only be read. It knows that only while the original stays
///   where it was. After that, writing or deleting either one changes both.
/// - A copy of the stub alone, in the same folder, is a second name for the set. Only the stub that the config names
///   can write, and the parts stay until the last of them is deleted or truncated.
/// - The stub of a set of under 30 bytes is empty, and has its id only in an extended attribute. If a copy drops
///   that, as `cp` without `-a` does, the set opens under its first name only, until it has been opened for writing.
///   Such a `cp` onto another stub leaves that the stub of its old set.
/// - Deleting or truncating a stub that a join has filled removes its set too, if it has that attribute or its first inode.
///
/// # Sets without an id
///
/// The stub of HDF5's sets, and of ours in format 1, finds its config by its first name or its first inode. An empty one
/// that has lost both passes for an empty file until it gets that name back. Names and inodes get reused, so such a
/// set is removed only on more evidence:
///
/// | The stub has | `truncate`, `replace` | `File::delete`, `delete_on_close` |
/// |---|---|---|
/// | The inode, and is older than the config | Removes the set | Remove it |
/// | The name, and all parts were copied to another folder or name | Leaves an orphan | Remove it |
/// | Only the name | Leaves an orphan | `delete` leaves an orphan, and `delete_on_close` is refused |
///
/// In the first two cases, opening a set with an empty stub for writing upgrades it to format 2.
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
