//! The options whose defaults are right for most programs.

use super::options::OpenOptions;
use crate::Transport;

/// # Tuning
///
/// These change speed, memory and limits, and never what is written. No call is collective.
impl OpenOptions {
    /// Sets the most memory, in bytes, that [`Buffering::Node`](crate::Buffering::Node) takes for this file on each node.
    /// The least is 6 KiB for each rank of a node. The default is 8 MiB plus 768 KiB for each such rank.
    /// Only what is used takes memory.
    ///
    /// The buffer is written in *chunks* of 256 KiB, or of at most `bytes` / (3 × the node's ranks + 6).
    /// The ranks share it, and one that finds it full writes it out before it goes on.
    pub fn buffer_size(&mut self, bytes: usize) -> &mut Self {
        self.buffer_size = Some(bytes);
        self
    }

    /// Sets how many [range locks](crate::File::lock_range) can be held or waited for at once, by all ranks
    /// together: from 1 to 2²⁴. The default is 1,024 plus 16 for each rank.
    pub fn range_lock_capacity(&mut self, locks: usize) -> &mut Self {
        self.range_lock_capacity = Some(locks);
        self
    }

    /// Sets how many ranks, evenly spread, do the I/O of [`File::write_at_all`](crate::File::write_at_all) and
    /// [`File::read_at_all`](crate::File::read_at_all). The default is four for each node, and none for blocks of 256 KiB or
    /// more. No more are used than there are ranks. On Lustre each storage target has one, unless this
    /// is at least twice their number.
    pub fn aggregators(&mut self, count: usize) -> &mut Self {
        self.tuning.aggregators = Some(count);
        self
    }

    /// Sets the size of the collective buffer, in bytes, up to 1 GiB. An aggregator moves half of it
    /// in a round, and a rank uses about twice it. Across nodes, a rank also passes on its node's
    /// bytes for some aggregators, up to half of it for each. The default is 1 MiB on a local disk and 4 MiB elsewhere, or
    /// more if that gives an aggregator a whole block of the file system.
    pub fn collective_buffer(&mut self, bytes: usize) -> &mut Self {
        self.tuning.buffer = Some(bytes);
        self
    }

    /// Makes aggregators' domains start at multiples of this many bytes, such as the file system's
    /// stripe size. The default is the stripe size on Lustre and with subfiling, and otherwise the file's
    /// `st_blksize`.
    pub fn collective_alignment(&mut self, bytes: usize) -> &mut Self {
        self.tuning.alignment = Some(bytes);
        self
    }

    /// Forces how ranks reach the shared pointer. Unless it is called, `SHAREDFP_TRANSPORT` decides.
    pub fn transport(&mut self, transport: Transport) -> &mut Self {
        self.routing.transport = Some(transport);
        self
    }

    /// Allows or forbids a progress thread on rank 0 and on concentrators. Unless it is called,
    /// `SHAREDFP_PROGRESS_THREAD` decides. By default one is used where the route needs it and MPI
    /// gives `MPI_THREAD_MULTIPLE`.
    pub fn progress_thread(&mut self, allowed: bool) -> &mut Self {
        self.routing.progress_thread = Some(allowed);
        self
    }
}

/// # Other programs and the file system
///
/// These say what sharedfp cannot find out. No call is collective.
impl OpenOptions {
    /// Says whether [`write_at_all`](crate::File::write_at_all) and [`write_indexed_all`](crate::File::write_indexed_all)
    /// write the holes between fine blocks too, with their old contents, in place of a request for each block.
    /// Holes past the file's end are not read, and those of a sparse file are filled in. This opening's own
    /// writes are safe, of any kind and from any rank.
    ///
    /// Unless it is called, they do while no other opening of sharedfp, in any job, has the file open to write.
    /// One that comes meanwhile waits for the call, as does a program that locks the bytes, like the stock libraries.
    /// That needs a plain file with one name, and locks that reach all hosts.
    ///
    /// | Give | If |
    /// |---|---|
    /// | `false` | A program writes the holes during such a call with neither sharedfp nor a lock. Its bytes could be lost. |
    /// | `true` | Nothing else writes the file during such a call, and that cannot be checked. |
    ///
    /// Holes are spared with [`file_locks`](Self::file_locks), and once another program's lock has stayed for 2 s.
    /// Independent writes never touch them, except through the drop-in in an opening of one rank.
    pub fn rewrite_holes(&mut self, rewrite_holes: bool) -> &mut Self {
        self.tuning.fills_holes = Some(rewrite_holes);
        self
    }

    /// Takes an `fcntl` lock around each transfer. Unless it is called, `SHAREDFP_FILE_LOCKS` decides.
    ///
    /// It is off by default, also on NFS. It is for a file that other programs read or write under such
    /// locks. A transfer then waits for their locks, and for this program's own.
    pub fn file_locks(&mut self, file_locks: bool) -> &mut Self {
        self.file_locks = Some(file_locks);
        self
    }

    /// Says whether hosts have caches of the file that the file system does not keep coherent.
    /// Unless it is called, `SHAREDFP_CLIENT_CACHES` decides.
    ///
    /// By default they are assumed, unless the file system is local, Lustre, GPFS, CephFS or GFS2.
    /// `true` assumes them there too. `false` is a promise that the file system is coherent, which NFS
    /// and GlusterFS are not.
    ///
    /// With such caches, a writer *publishes* its bytes to the file server, and a reader *refreshes* its cache. Ranks
    /// on one node do so only when they open, sync, measure or close a file.
    ///
    /// | These calls | Publish | Refresh |
    /// |---|---|---|
    /// | Opening, `delete` | | Each part of the path, also if it was missing; the file |
    /// | `commit`, `sync`, `close`, `set_len`, `preallocate`, `set_atomic` | Yes | Yes |
    /// | Any of our locks; a transfer in atomic mode | On release | Before the first read. Reads then use `O_DIRECT` until the next `sync`. |
    /// | Collective writes through aggregators | Before and after | Before the next read |
    /// | Small collective writes, which rank 0 makes for all | Before another host's rank next uses the file by itself | Then |
    /// | Collective reads, if a rank has written since the last one | Before | Before |
    /// | Transfers with `gather_writes` | Only for other programs | No |
    /// | `len`, seeks to the end | This rank's writes; in `seek_shared`, all ranks' | The length |
    /// | A `MetadataCache` | After a write-out | Before it reads the file |
    /// | Buffered writes | Each write-out; and first, the rank's own writes at offsets | Before the next read |
    ///
    /// Before an opening reports a file as missing, it lists the folder on NFS, and waits up to a second for a
    /// replacement of that name that is under way. These give `StaleNetworkFileHandle` in place of stale data:
    ///
    /// - After the refresh in `sync`, a host still shows a shorter file than another.
    /// - Another host has replaced an open file, and a FUSE mount gives the new one's length for it. A mount that makes
    ///   up its own inode numbers hides this, so there a read of the old file can end early.
    /// - For 10 s of tries, reads end before the length that the file system reports.
    /// - For 10 s, Gluster's client keeps a name that another host has renamed away, as it does while a program on
    ///   this host keeps reading the old file. Otherwise such a name delays an opening by a second at most.
    pub fn client_caches(&mut self, client_caches: bool) -> &mut Self {
        self.client_caches = Some(client_caches);
        self
    }
}
