use crate::aggregate::Tuning;
use crate::context::Routing;
use crate::store::gather::LEAST_GATHERED;
use crate::store::{Access, Coherence, Creation, Role};
use crate::{Buffering, Error, Result, Strategy, Subfiling};

/// How to open a [`File`](crate::File). All ranks must give the same options.
///
/// The switches mean what they do in [`std::fs::OpenOptions`], and start off. Only
/// [`open`](Self::open) is collective. Most programs need none of those under [Tuning](#tuning).
///
/// ```
/// use sharedfp::{Buffering, File};
/// # let dir = tempfile::tempdir()?;
/// # let path = dir.path().join("run.log");
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = universe.world();
///
/// let log = File::options().append(true).create(true).buffering(Buffering::Node).open(&world, path)?;
/// log.write_shared(b"started\n")?;
/// log.close()?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug, Clone, Default, Hash)]
pub struct OpenOptions {
    read: bool,
    write: bool,
    create: bool,
    create_new: bool,
    pub(super) truncate: bool,
    pub(super) append: bool,
    pub(super) header: Box<[u8]>,
    pub(super) replace: bool,
    pub(super) delete_on_close: bool,
    pub(super) strategy: Option<Strategy>,
    pub(super) buffering: Buffering,
    pub(super) buffer_size: Option<usize>,
    pub(super) gather_writes: Option<usize>,
    pub(super) subfiling: Option<Subfiling>,
    pub(super) atomic: bool,
    pub(super) range_lock_capacity: Option<usize>,
    pub(super) metadata_cache: Option<usize>,
    pub(super) tuning: Tuning,
    pub(super) routing: Routing,
    pub(super) file_locks: Option<bool>,
    pub(super) client_caches: Option<bool>,
    /// Whether it stands in for `MPI_File_open`.
    pub(super) is_drop_in: bool,
}

impl OpenOptions {
    /// The same as [`File::options`](crate::File::options).
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows reading.
    pub fn read(&mut self, read: bool) -> &mut Self {
        self.read = read;
        self
    }

    /// Allows writing.
    pub fn write(&mut self, write: bool) -> &mut Self {
        self.write = write;
        self
    }

    /// Allows writing, and starts the shared and individual pointers at the file's end.
    ///
    /// Every kind of write at the shared pointer then adds to the end, and so does the file's
    /// [`std::io::Write`], also after [`set_len`](crate::File::set_len) has cut the file. A rank that has
    /// placed its own pointer appends again once it seeks to `End(0)` or a read meets the end, unless
    /// the ranks' views differ. While the program has the shared pointer elsewhere, as after a
    /// `seek_shared` to read, `Write` finds the end under a lock, which is slower.
    ///
    /// [`close`](crate::File::close) fails if another program has removed the file meanwhile, or has emptied
    /// one that is not subfiled. To notice the second, rank 0 must be allowed to read it.
    ///
    /// The pointer is in the job's memory, so only one opening at a time can append by it. While another one
    /// does, or has made or emptied the file, this one waits 10 s at most, fails with `ResourceBusy` and changes
    /// nothing. But any number of openings can append through a [`LogSink`](crate::LogSink). One that finds
    /// such logs can only become one too, and its other writes fail with `ResourceBusy`.
    ///
    /// # Two openings of one file
    ///
    /// | While the file is open | `append` | `truncate` | Any other opening |
    /// |---|---|---|---|
    /// | With `append` | Fails | Fails | Works |
    /// | As a `LogSink` on all its ranks | Works, as another sink | Fails | Works |
    /// | By an opening that emptied it, or made it and will keep it | Fails | Works, and starts it afresh | Works |
    /// | In any other way | Works | Works | Works |
    ///
    /// For this, rank 0 of every opening that writes holds `fcntl` locks. None is on the file, so the program may
    /// `flock` or `lockf` that.
    ///
    /// | File system | The locks are on | They reach |
    /// |---|---|---|
    /// | Local | The folder | All |
    /// | NFS, GlusterFS, Lustre, GPFS, CephFS, GFS2 | A hidden `.sharedfp-*.lock` in the folder | All hosts |
    /// | Any other shared one | Both | Hosts that share locks and inode numbers |
    /// | Mounted with `nolock`, `local_lock`, `localflock` or `noflock`; or a folder that cannot be written | The folder | Rank 0's host |
    ///
    /// The [description](crate::File::description) says where the refusal is not certain. Openings do not meet if
    /// they reach the file by hard links in different folders, or if one runs on the file server itself.
    ///
    /// Closing removes the lock file. After a kill, an exit or a renaming of the folder it stays, holds up nothing, and
    /// goes with the next such opening. Only a FUSE mount that forwards locks, as bindfs can, may keep a killed
    /// job's: remove the file then.
    pub fn append(&mut self, append: bool) -> &mut Self {
        self.append = append;
        self
    }

    /// Writes `header` if the file is empty, before any rank returns, and starts the pointers after it.
    ///
    /// However many jobs open the file at once, it has one header, before all else. A
    /// [`LogSink`](crate::LogSink) writes it again if another program empties or renames the file. It needs
    /// `append`, `truncate`, `create_new` or `replace`.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("events.csv");
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = &universe.world();
    /// for run in [b"1\n", b"2\n"] {
    ///     let file = sharedfp::File::options().append(true).create(true).header(b"run\n").open(world, &path)?;
    ///     file.write_shared(run)?;
    ///     file.close()?;
    /// }
    /// assert_eq!(std::fs::read(path)?, b"run\n1\n2\n");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn header(&mut self, header: impl AsRef<[u8]>) -> &mut Self {
        self.header = header.as_ref().into();
        self
    }

    /// Makes the file if it does not exist.
    pub fn create(&mut self, create: bool) -> &mut Self {
        self.create = create;
        self
    }

    /// Makes the file, and fails if it exists.
    pub fn create_new(&mut self, create_new: bool) -> &mut Self {
        self.create_new = create_new;
        self
    }

    /// Empties the file, once nothing else can make the opening fail. It fails with `ResourceBusy` while
    /// another opening [appends](Self::append) to the file.
    pub fn truncate(&mut self, truncate: bool) -> &mut Self {
        self.truncate = truncate;
        self
    }

    /// Starts an empty file that takes the path only when it is [committed](crate::File::commit). Until then
    /// the path gives the old file, if there is one. To give the new one up, [discard](crate::File::discard)
    /// it. Closing or dropping it does so too, but is an error if it has data.
    ///
    /// It needs `write`, and room for both files. Either may be [subfiled](Self::subfiling). A
    /// symbolic link stays, and the file that it names is replaced or made.
    ///
    /// Opening clears what a killed job has left of its replacement of the same file. So it also
    /// discards one that is still being written, whose `commit` then fails.
    ///
    /// | Case | Result |
    /// |---|---|
    /// | The path names a file | That and its folder must be writable. The new one gets its mode and ACL, and its group and owner where the system allows. Other attributes do not pass on, and other hard links keep the old file. |
    /// | It names a folder, a device or a pipe | Opening fails. |
    /// | `create`, `truncate`; `append`, `create_new`, `delete_on_close` | The first two add nothing, and the others are refused. |
    /// | Another job opens the file during a commit | All its ranks get the old file, or all get the new one. On NFS and FUSE the name is missing for a moment if the old file is open on rank 0's host, or if there are no hard links. Our openings wait for it, unless they may create the file. |
    /// | A reader has the old file open | It keeps the old bytes. On NFS and FUSE, one on another host may get an error instead. |
    ///
    /// # What a kill leaves
    ///
    /// | Beside the file | Is |
    /// |---|---|
    /// | `.sharedfp-*.draft` | The new file, or its stub. It is named `.discarded` on its way out. |
    /// | `.sharedfp-*.journal` | A note of the draft, and of the subfiles of both |
    /// | `.sharedfp-*.old` | On NFS and FUSE, a spare name of the old file, which the next commit or `delete` removes. If the kill came while the name was missing, opening the file fails with a message that gives this one, and not with `NotFound`. |
    /// | `.sharedfp-*.lock` | There too, an empty file, which the next commit removes |
    /// | `NAME.subfile_*` | Parts of the new set, or of an old one whose removal was cut short |
    ///
    /// The next replacement of that name clears the others on all nodes that it runs on, with what a failed
    /// rank could not reach alone. It removes a set only if the journal names it, its config still has
    /// its id, and no stub in the folder claims it. So `ln state state.old` keeps the old set. One
    /// whose config is damaged, that may not be removed, or that only a name ties to its stub, stays as
    /// an [`OrphanedSet`](crate::OrphanedSet). A journal that was copied, moved or written by another
    /// user counts only for the parts in its own folder.
    pub fn replace(&mut self, replace: bool) -> &mut Self {
        self.replace = replace;
        self
    }

    /// Removes the file, or the whole subfiled set, when it is closed. If it is dropped, it goes with
    /// rank 0's drop, or where hosts have caches once all ranks are done.
    pub fn delete_on_close(&mut self, delete_on_close: bool) -> &mut Self {
        self.delete_on_close = delete_on_close;
        self
    }

    /// Sets how ranks take turns at the shared pointer. Unless it is called, `SHAREDFP_STRATEGY`
    /// decides. Only [`hold_pointer`](crate::File::hold_pointer) needs another than the default.
    pub fn strategy(&mut self, strategy: Strategy) -> &mut Self {
        self.strategy = Some(strategy);
        self
    }

    /// Sets whether small transfers at the shared pointer go through memory.
    pub fn buffering(&mut self, buffering: Buffering) -> &mut Self {
        self.buffering = buffering;
        self
    }

    /// Lets writes of every kind wait in memory, and be joined into long ones. It is for small writes at offsets.
    /// `bytes` is how much each node may use for that, from 256 KiB on. Give it 1 MiB or more for each of
    /// its ranks.
    ///
    /// The file's stripes are dealt to the nodes, and every read and write of a stripe goes to its node, the
    /// *owner*: by a copy, or by one round trip. So a write that has returned is seen by all ranks with no
    /// [`sync`](crate::File::sync), also where hosts have caches. If the opening is the whole job's, the
    /// process's other openings with this option use the same owners.
    ///
    /// Other openings and programs see the bytes after a flush, a sync or the close, and
    /// [within a second](crate#bytes-that-wait-in-memory). A write that fails is reported by later calls
    /// to its owner, and on all ranks by `sync` and `close`.
    ///
    /// Across nodes it needs [progress threads](Self::progress_thread). Without them, and with subfiles,
    /// nothing is gathered, as the file's [description](crate::File::description) tells.
    pub fn gather_writes(&mut self, bytes: usize) -> &mut Self {
        self.gather_writes = Some(bytes);
        self
    }

    /// Stripes the file over subfiles, or opens one that is. All calls then work as on one file.
    ///
    /// The path names a stub, which has none of the data, and only rank 0 needs to reach it. Without this
    /// option a stub is refused.
    pub fn subfiling(&mut self, subfiling: Subfiling) -> &mut Self {
        self.subfiling = Some(subfiling);
        self
    }

    /// Starts the file in [atomic mode](crate::File::set_atomic).
    pub fn atomic(&mut self, atomic: bool) -> &mut Self {
        self.atomic = atomic;
        self
    }

    /// Gives the file a [`MetadataCache`](crate::MetadataCache) for `bytes` of its content, from
    /// 8 KiB to 1 GiB, counted in aligned blocks of 64. The home needs 1.4 times that in memory.
    pub fn metadata_cache(&mut self, bytes: usize) -> &mut Self {
        self.metadata_cache = Some(bytes);
        self
    }

    /// What the opening claims of a file, which it may have made.
    pub(super) fn role(&self, is_new: bool) -> Option<Role> {
        match self {
            Self {
                append: true,
                subfiling: None,
                delete_on_close: false,
                is_drop_in: false,
                ..
            } => Some(Role::AppenderOrLog),
            Self { append: true, .. } => Some(Role::Appender),
            Self { write: false, .. } => None,
            // Nobody else knows the draft.
            Self { replace: true, .. } => Some(Role::Only),
            Self { truncate: true, .. } => Some(Role::Creator),
            Self { delete_on_close: false, .. } if is_new => Some(Role::Creator),
            _ => Some(Role::Writer),
        }
    }

    /// What the switches add up to, if they make sense together.
    pub(super) fn mode(&self, coherence: Coherence) -> Result<(Access, Creation)> {
        let access = Access { read: self.read, write: self.write || self.append, coherence };
        let creation = match (self.create_new, self.create) {
            (true, _) => Creation::Always,
            (false, true) => Creation::IfMissing,
            (false, false) => Creation::Never,
        };
        let contradiction = if !access.read && !access.write {
            "no access was asked for; set `read`, `write` or `append`"
        } else if self.replace && (self.append || self.create_new || self.delete_on_close) {
            "`replace` starts an empty file that takes the place of any old one, so it does not go with \
             `append`, `create_new` or `delete_on_close`"
        } else if self.replace && !access.write {
            "`replace` needs write access; set `write`"
        } else if !access.write && (self.truncate || creation != Creation::Never) {
            "creating and truncating need write access; set `write`"
        } else if self.append && self.truncate {
            "`append` keeps what `truncate` would destroy; set only one"
        } else if !(self.header.is_empty()
            || self.append
            || self.truncate
            || self.create_new
            || self.replace)
        {
            "the first write would land on the `header` of a file that has one; set `append` or `truncate`"
        } else if self.gather_writes.is_some_and(|bytes| bytes < LEAST_GATHERED) {
            "`gather_writes` needs at least 256 KiB"
        } else {
            // A replacement's draft is there before the ranks open it.
            return Ok((access, if self.replace { Creation::Never } else { creation }));
        };
        Err(Error::invalid(contradiction))
    }
}
