//! Sets that have lost their stubs.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::{self, Path, PathBuf};

use super::config;
use super::found::{Evidence, Found};
use super::stub::Stub;
use crate::store::Coherence;
use crate::store::lookup;
use crate::{Error, Result};

/// Parts of a subfiled set that no stub claims, as after its stub was removed or another was renamed
/// over it. It needs no MPI job, and no call is collective.
///
/// A stub is looked for in the config's folder, in the one above, and in the one that the config
/// names. So a set whose stub was moved elsewhere counts too, and so does one that a job is just
/// making. Remove only what you know to be neither.
///
/// ```no_run
/// for set in sharedfp::OrphanedSet::list("checkpoints")? {
///     println!("{:?}", set.files());
/// }
/// # Ok::<(), sharedfp::Error>(())
/// ```
#[derive(Debug)]
pub struct OrphanedSet {
    /// The config comes first, if there is one.
    files: Vec<PathBuf>,
    has_config: bool,
}

impl OrphanedSet {
    /// Lists those with a config or a subfile in `folder`, by name.
    pub fn list(folder: impl AsRef<Path>) -> Result<Vec<Self>> {
        let folder = folder.as_ref();
        list(folder, |_| true).map_err(|error| error.during("listing orphaned sets", Some(folder)))
    }

    /// The config's path. Without one, the subfiles may well be those of a live set whose config is
    /// in another folder.
    pub fn config(&self) -> Option<&Path> {
        self.has_config.then(|| self.files[0].as_path())
    }

    /// The config, if there is one, and then the subfiles that this process can see.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Removes the [`files`](Self::files). Fails if a stub claims them by now, or they are no longer
    /// the same.
    pub fn remove(self) -> Result<()> {
        let first = &self.files[0];
        let remove = || {
            let stem = first.file_name().and_then(config::stem_of);
            let now = list(first.parent().unwrap_or(first), |other| Some(other) == stem)?;
            if now.first().is_none_or(|now| now.files != self.files) {
                return Err(Error::invalid(
                    "a stub claims this set now, or its parts have changed",
                ));
            }
            // The config goes last, so that it still leads to whatever a failure leaves.
            self.files.iter().rev().try_for_each(|path| {
                fs::remove_file(path).map_err(|error| Error::os(error).about(path))
            })
        };
        remove().map_err(|error: Error| error.during("removal", Some(first)))
    }
}

fn list(folder: &Path, is_wanted: impl Fn(&OsStr) -> bool) -> Result<Vec<OrphanedSet>> {
    lookup::searching(Coherence::Detect, || search(folder, is_wanted))
}

fn search(folder: &Path, is_wanted: impl Fn(&OsStr) -> bool) -> Result<Vec<OrphanedSet>> {
    let folder = path::absolute(folder).map_err(Error::os)?;
    if !lookup::metadata(&folder).map_err(Error::os)?.is_dir() {
        return Err(Error::new(ErrorKind::NotADirectory, "it is not a folder"));
    }
    let entries = lookup::list(&folder)?;
    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for entry in &entries {
        if let Some(stem) = config::stem_of(&entry.name).filter(|stem| is_wanted(stem)) {
            parts.entry(stem).or_default().push(folder.join(&entry.name));
        }
    }
    let (mut orphans, mut stubs) = (Vec::new(), Stubs::default());
    for (stem, mut files) in parts {
        let config_name = config::config_name(stem);
        let config_path = folder.join(&config_name);
        let has_config = files.contains(&config_path);
        files.sort_unstable();
        if let Some((name, number)) = config::split_config_name(&config_name).filter(|_| has_config)
        {
            let stub = Stub { folder: folder.clone(), name: name.into() };
            let found = Found::read(stub, &config_path, Evidence::Hint)?;
            if stubs.claim(&found, number)? {
                continue;
            }
            files = found.visible_subfiles(&found.own_folders(None));
            files.retain(|path| lookup::exists(path));
            files.insert(0, config_path);
        }
        orphans.push(OrphanedSet { files, has_config });
    }
    Ok(orphans)
}

/// For each folder that has been read, the ids of its files, and its files by inode.
#[derive(Default)]
struct Stubs(HashMap<PathBuf, (HashSet<u64>, HashMap<u64, Stub>)>);

impl Stubs {
    /// Whether any file may be the stub of `found`, whose config's name has `number`.
    fn claim(&mut self, found: &Found, number: u64) -> Result<bool> {
        let (here, first) = (&found.stub.folder, found.first_stub().folder);
        for folder in [here, here.parent().unwrap_or(here), &first] {
            let (ids, by_inode) = match self.0.entry(folder.into()) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let files = Stub::all_in(folder)?;
                    let ids = files.iter().filter_map(|(file, _)| file.id().transpose());
                    let ids = ids.collect::<Result<_>>()?;
                    entry.insert((
                        ids,
                        files.into_iter().map(|(file, inode)| (inode, file)).collect(),
                    ))
                }
            };
            if ids.contains(&found.id) {
                return Ok(true);
            }
            let named = Stub { folder: folder.into(), name: found.stub.name.clone() };
            for stub in by_inode.get(&number).into_iter().chain([&named]) {
                if lookup::exists(&stub.path()) && stub.may_own(&found.config_path)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
