//! A set, seen from outside any job.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::config;
use super::found::{Evidence, Found, missing};
use super::settings::Folders;
use super::stub::{Content, Stub};
use crate::store::lookup::{self, is_same};
use crate::store::staged::Staged;
use crate::store::{self, Access, Coherence, Creation, Mark, PlainFile, Striped, Subfile};
use crate::{Error, Result};

const WINDOW: u64 = 1 << 20;
/// A file system's usual block, and so its smallest hole.
const BLOCK: usize = 4096;

/// A subfiled file, open to be inspected or joined. It needs no MPI job, and no call is collective.
///
/// All subfiles must be in one folder that this process can see, and nobody may be writing them.
///
/// ```no_run
/// let set = sharedfp::SubfileSet::open("state")?;
/// set.join("state.whole", |done| eprint!("\r{done} of {} bytes", set.len()))?;
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug)]
pub struct SubfileSet {
    stub: PathBuf,
    config: PathBuf,
    id: Option<u64>,
    data: Striped,
    lens: Vec<u64>,
}

impl SubfileSet {
    /// Opens the set whose stub or config is at `path`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::find(path.as_ref(), None)
    }

    /// The same, for subfiles in `folder`. The config may be there too.
    pub fn open_in(path: impl AsRef<Path>, folder: impl Into<PathBuf>) -> Result<Self> {
        Self::find(path.as_ref(), Some(folder.into()))
    }

    fn find(path: &Path, folder: Option<PathBuf>) -> Result<Self> {
        let open = || {
            let (file, folders) = (Stub::at(path)?, Folders::read(folder)?);
            let found = match config::split_config_name(&file.name) {
                Some((name, _)) => {
                    from_config(&file.path(), Stub { name: name.into(), ..file.clone() })?
                }
                None => file.find(&folders.of_configs())?.ok_or_else(|| file.has_no_config())?,
            };
            let paths = found.visible_subfiles(&found.folders(folders.option, folders.usual));
            let subfiles: Vec<_> =
                paths.iter().map(|it| open_subfile(it)).collect::<Result<_>>()?;
            let lens = subfiles.iter().map(Subfile::len).collect::<Result<_>>()?;
            let data = Striped { striping: found.config.striping, subfiles };
            Ok(Self {
                stub: found.stub.path(),
                config: found.config_path,
                id: found.config.id,
                data,
                lens,
            })
        };
        lookup::searching(Coherence::Detect, open)
            .map_err(|error: Error| error.during("open", Some(path)))
    }

    /// The stub's path.
    pub fn stub(&self) -> &Path {
        &self.stub
    }

    /// The config's path.
    pub fn config(&self) -> &Path {
        &self.config
    }

    /// How many bytes in a row go to one subfile.
    pub fn stripe_size(&self) -> u64 {
        self.data.striping.stripe()
    }

    /// Each subfile's path and length, in order.
    pub fn subfiles(&self) -> impl ExactSizeIterator<Item = (&Path, u64)> {
        self.data.subfiles.iter().map(Subfile::path).zip(self.lens.iter().copied())
    }

    /// The logical file's length in bytes.
    pub fn len(&self) -> u64 {
        let ends = self.lens.iter().enumerate();
        ends.map(|(subfile, &len)| self.data.striping.end_of(subfile, len)).max().unwrap_or(0)
    }

    /// Whether the logical file has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Writes the logical file to `output`, and tells `progress` how many bytes are done.
    ///
    /// `output` must not exist, or be the stub, not yet filled. It gets its name only when it is whole and
    /// durable. Blocks of zeros become holes. The subfiles and the config stay as they are.
    pub fn join(&self, output: impl AsRef<Path>, mut progress: impl FnMut(u64)) -> Result<()> {
        let output = output.as_ref();
        let mut join = || {
            let stub = self.stub_to_replace(output)?;
            let staged = Staged::write(output, |file| {
                let failed = |error| Error::os(error).about(output);
                if let Some(stub) = &stub {
                    file.set_permissions(stub.permissions()).map_err(failed)?;
                    // By this the filled stub still finds its set. An empty one would stay a stub.
                    if let Some(id) = self.id.filter(|_| !self.is_empty()) {
                        Mark::set_attribute(file, id);
                    }
                }
                store::check_size_limit(self.len()).map_err(|error| error.about(output))?;
                file.set_len(self.len()).map_err(failed)?;
                self.copy(&mut progress, |at, bytes| file.write_all_at(bytes, at).map_err(failed))
            })?;
            // A long copy gives others time to write there.
            staged.publish(self.stub_to_replace(output)?.is_some())
        };
        join().map_err(|error| error.during("join", Some(&self.stub)))
    }

    /// This set's unfilled stub if that is at `output`, and an error if anything else is.
    fn stub_to_replace(&self, output: &Path) -> Result<Option<fs::Metadata>> {
        let file = match lookup::link_metadata(output) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(|error| Error::os(error).about(output))?,
        };
        if file.is_file() && Content::of(output)? != Content::Data {
            // Its name is not enough: the stub may have been renamed, and a newer set's put there.
            let found =
                Stub::at(output)?.find(&Vec::from_iter(self.config.parent().map(Into::into)))?;
            if found.is_some_and(|found| is_same(&found.config_path, &self.config)) {
                return Ok(Some(file));
            }
        }
        let error =
            Error::new(ErrorKind::AlreadyExists, "it exists, and a join overwrites nothing");
        Err(error.about(output).hint("name another output"))
    }

    /// Gives `write` each run of blocks that are not all zeros.
    fn copy(
        &self,
        progress: &mut impl FnMut(u64),
        write: impl Fn(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let (len, mut window, mut offset) = (self.len(), Vec::new(), 0);
        while offset < len {
            window.resize((len - offset).min(WINDOW) as usize, 0);
            self.data.read_within(offset, &mut window)?;
            let has_data: Vec<_> =
                window.chunks(BLOCK).map(|it| it != &[0; BLOCK][..it.len()]).collect();
            let mut start = 0;
            for run in has_data.chunk_by(bool::eq) {
                let end = window.len().min(start + run.len() * BLOCK);
                if run[0] {
                    write(offset + start as u64, &window[start..end])?;
                }
                start = end;
            }
            offset += window.len() as u64;
            if !has_data.contains(&true) {
                let next = self.next_data(offset)?;
                offset = next.map_or(len, |next| offset.max(next - next % BLOCK as u64).min(len));
            }
            progress(offset);
        }
        Ok(())
    }

    /// The first offset from `offset` on that may hold data, so that holes cost no time.
    fn next_data(&self, offset: u64) -> Result<Option<u64>> {
        let (striping, mut first) = (self.data.striping, None);
        for (index, file) in self.data.subfiles.iter().filter_map(Subfile::direct).enumerate() {
            let next = file.next_data(striping.share(index, offset));
            let next = next.map_err(|error| error.about(file.path()))?;
            first = first.into_iter().chain(next.map(|at| striping.offset_of(index, at))).min();
        }
        Ok(first)
    }
}

/// The set of the config at `path`. `named` is the file beside it that its name refers to, and stands
/// for the stub unless that is found elsewhere.
fn from_config(path: &Path, named: Stub) -> Result<Found> {
    let mut found = Found::read(named.clone(), path, Evidence::Hint)?;
    let above = named.folder.parent().map(|it| Stub { folder: it.into(), ..named.clone() });
    let mut places = [Some(named), above, Some(found.first_stub())].into_iter().flatten();
    if let Some(stub) = places.find(|stub| stub.may_own(path).unwrap_or(false)) {
        found.stub = stub;
    } else if let Some(renamed) = found.stub.other_stub(&found)? {
        found.stub = Stub::at(&renamed)?;
    }
    Ok(found)
}

fn open_subfile(path: &Path) -> Result<Subfile> {
    match PlainFile::open(path, Access::READ, Creation::Never) {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(missing(path)),
        opened => opened.map(Subfile::Direct).map_err(|error| error.about(path)),
    }
}
