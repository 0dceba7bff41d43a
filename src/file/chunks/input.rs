//! Inputs that are more than one open file.

use std::fmt;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use mpi::traits::Communicator;

use super::Chunks;
use super::cutting::{Cutting, next_line};
use super::feed::{Feed, Find, Open};
use super::files::Files;
use super::iter::{Owned, Source};
use super::streams::Streams;
use crate::context::{Call, Team};
use crate::hash::fingerprint;
use crate::{Error, Result, procedures};

/// Several files or streams, whose [chunks](crate::File::line_chunks) are handed out as one sequence.
///
/// No chunk or record spans two of them, so each may lack a last newline. An error names the one that it
/// is in. Making one is not collective. Asking for its chunks is, with the same names and size on all ranks.
///
/// ```
/// use sharedfp::{File, Input};
/// # let dir = tempfile::tempdir()?;
/// # std::env::set_current_dir(&dir)?;
/// # std::fs::write("a.txt", "one\ntwo")?;
/// # std::fs::write("b.txt", "three\n")?;
/// # let universe = sharedfp::mpi::initialize().unwrap();
/// # let world = &universe.world();
///
/// let (names, output) = (["a.txt", "b.txt"], File::create(world, "index.txt")?);
/// for chunk in Input::files(names).line_chunks(world, 1 << 20)? {
///     let chunk = chunk?;
///     let places = chunk.lines().map(|(at, _)| format!("{}:{at} ", names[chunk.input]));
///     output.write_in_sequence(chunk.index, String::from_iter(places).as_bytes())?;
/// }
/// output.close()?;
/// # assert_eq!(std::fs::read("index.txt")?, b"a.txt:0 a.txt:4 b.txt:0 ");
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "nothing is read until its chunks are asked for"]
pub struct Input {
    names: Vec<PathBuf>,
    open: Option<Open>,
}

impl Input {
    /// Plain files, of which each rank reads its own chunks. One whose length changes meanwhile is an error.
    pub fn files(paths: impl IntoIterator<Item: AsRef<Path>>) -> Self {
        Self { names: paths.into_iter().map(|it| it.as_ref().into()).collect(), open: None }
    }

    /// What `open` gives for each name in turn, such as a gzip decoder or standard input.
    ///
    /// Only rank 0 calls `open` and reads. It does so on a thread of ours, for which it needs
    /// `Threading::Multiple`, and stays one chunk ahead of the ranks that ask. A chunk has at most 1 GiB.
    /// If a name is a file's, `open` finds what other hosts have written to it.
    ///
    /// ```
    /// use sharedfp::Input;
    ///
    /// let typed = Input::streams(["standard input"], |_| Ok(std::io::stdin()));
    /// let inflated = Input::streams(["a.gz", "b.gz"], |path| {
    ///     std::fs::File::open(path).map(flate2::read::MultiGzDecoder::new)
    /// });
    /// ```
    pub fn streams<R: Read + Send + 'static>(
        names: impl IntoIterator<Item: AsRef<Path>>,
        mut open: impl FnMut(&Path) -> io::Result<R> + Send + 'static,
    ) -> Self {
        let open: Open = Box::new(move |name| Ok(Box::new(open(name)?)));
        Self { open: Some(open), ..Self::files(names) }
    }

    /// Like [`File::line_chunks`](crate::File::line_chunks). Collective.
    pub fn line_chunks<C: Communicator + ?Sized>(
        self,
        comm: &C,
        size: usize,
    ) -> Result<Chunks<'static>> {
        self.chunks(comm, Cutting::new(size, false, next_line as _))
    }

    /// Like [`File::record_chunks`](crate::File::record_chunks). Collective.
    pub fn record_chunks<C, F>(
        self,
        comm: &C,
        size: usize,
        next_start: F,
    ) -> Result<Chunks<'static, F>>
    where
        C: Communicator + ?Sized,
        F: FnMut(&[u8]) -> Option<usize> + Send + 'static,
    {
        self.chunks(comm, Cutting::new(size, false, next_start))
    }

    /// Like [`File::parsed_chunks`](crate::File::parsed_chunks). Collective.
    pub fn parsed_chunks<C, F>(
        self,
        comm: &C,
        size: usize,
        record_len: F,
    ) -> Result<Chunks<'static, F>>
    where
        C: Communicator + ?Sized,
        F: FnMut(&[u8]) -> Option<usize> + Send + 'static,
    {
        self.chunks(comm, Cutting::new(size, true, record_len))
    }

    fn chunks<C, F>(self, comm: &C, cutting: Cutting<F>) -> Result<Chunks<'static, F>>
    where
        C: Communicator + ?Sized,
        F: FnMut(&[u8]) -> Option<usize> + Send + 'static,
    {
        let (Self { names, open }, call) = (self, Call::OpenInput);
        let Cutting { size, has_turns, .. } = cutting;
        procedures::register();
        let open = || {
            let agreed =
                cutting.check().map(|()| fingerprint((&names, open.is_some(), size, has_turns)));
            let mut team = Team::open(comm, call, "an `Input`".into(), agreed)?;
            Ok(match open {
                None => Source::Files(
                    Box::new(Files::new(&mut team, call, names, cutting)?),
                    Owned(team),
                ),
                Some(open) => {
                    let find: Find = Box::new(cutting.cutter.find);
                    let feed = Feed::new(names, open, Cutting::new(size as usize, has_turns, find));
                    Source::Streams(Streams::new(&mut team, call, feed)?, Owned(team))
                }
            })
        };
        open().map(Chunks::of).map_err(|error: Error| error.during(call, None))
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("names", &self.names).finish_non_exhaustive()
    }
}
