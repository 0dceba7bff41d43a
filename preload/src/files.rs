//! The files that were opened through the drop-in, by their handles.

use std::cell::Cell;
use std::ffi::c_int;
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, PoisonError, RwLock, RwLockReadGuard};

use sharedfp::drop_in::breaks_stock_pointer;

use crate::failure::Outcome;
use crate::library::File;
use crate::report;
use crate::served::{Scope, Served};
use crate::settings::REPORT;

/// It is never held over an MPI call, so threads cannot block each other's collective ones.
static FILES: RwLock<Files> =
    RwLock::new(Files { served: Vec::new(), entries: Vec::new(), aliased: Vec::new() });

/// Counts the openings and closings.
static CHANGES: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// This thread's last file, if no other opening has that, and the count of changes then.
    static RECENT: Cell<(usize, u64, *const Served)> = const { Cell::new((0, 0, ptr::null())) };
}

struct Files {
    /// In the order of opening. They are few enough to search one by one.
    served: Vec<(usize, Arc<Served>)>,
    entries: Vec<(usize, Arc<Entry>)>,
    /// The handles whose file this process has open more than once, and at least once to write.
    aliased: Vec<usize>,
}

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    /// Absolute.
    pub path: PathBuf,
    /// With its device.
    pub inode: Option<(u64, u64)>,
    pub rank: c_int,
    pub writes: bool,
    pub may_span_nodes: bool,
    /// Or why the file was left to the library.
    pub served: Result<Arc<Served>, String>,
    pub refuses_pointer: OnceLock<bool>,
    pub is_reported: AtomicBool,
}

impl Entry {
    /// Adds the opening to the report, if there is to be one, and if it has not yet. Collective.
    pub fn report(&self) -> Outcome {
        if self.is_reported.swap(true, Relaxed) {
            return Ok(());
        }
        let reason = match &self.served {
            Ok(served) => match &served.tally {
                Some(tally) => {
                    return tally.finish(&self.name, self.rank == 0, served.has_had_foreign_view());
                }
                None => &served.why_not_served(),
            },
            Err(reason) => reason,
        };
        if self.rank == 0 && REPORT.read() == Ok(Some(true)) {
            report::add_unserved(&self.name, reason);
        }
        Ok(())
    }
}

impl Files {
    fn entry(&self, file: File) -> Option<Arc<Entry>> {
        self.entries.iter().find(|it| it.0 == file.addr()).map(|it| Arc::clone(&it.1))
    }

    fn openings_of(&self, inode: Option<(u64, u64)>) -> impl Iterator<Item = &(usize, Arc<Entry>)> {
        self.entries.iter().filter(move |it| inode.is_some() && it.1.inode == inode)
    }

    fn note_aliases(&mut self, inode: Option<(u64, u64)>) {
        let handles: Vec<_> = self.openings_of(inode).map(|it| it.0).collect();
        self.aliased.retain(|handle| !handles.contains(handle));
        if handles.len() > 1 && self.openings_of(inode).any(|it| it.1.writes) {
            self.aliased.extend(handles);
        }
    }
}

#[inline]
fn files() -> RwLockReadGuard<'static, Files> {
    FILES.read().unwrap_or_else(PoisonError::into_inner)
}

pub fn insert(file: File, entry: Entry) {
    let (files, inode) = (&mut *FILES.write().unwrap_or_else(PoisonError::into_inner), entry.inode);
    files.served.extend(entry.served.iter().map(|served| (file.addr(), Arc::clone(served))));
    files.entries.push((file.addr(), entry.into()));
    files.note_aliases(inode);
    CHANGES.fetch_add(1, Relaxed);
}

pub fn remove(file: File) -> Option<Arc<Entry>> {
    let files = &mut *FILES.write().unwrap_or_else(PoisonError::into_inner);
    let entry = files.entry(file)?;
    files.served.retain(|(handle, _)| *handle != file.addr());
    files.entries.retain(|(handle, _)| *handle != file.addr());
    files.aliased.retain(|handle| *handle != file.addr());
    files.note_aliases(entry.inode);
    CHANGES.fetch_add(1, Relaxed);
    Some(entry)
}

/// Begins a call on `file`, which then finds all that went through the process's other openings.
#[inline]
pub fn enter(file: File) -> Option<Arc<Served>> {
    let files = files();
    let served = files.served.iter().find(|it| it.0 == file.addr()).map(|it| Arc::clone(&it.1));
    if !files.aliased.is_empty() && files.aliased.contains(&file.addr()) {
        let entry = files.entry(file);
        drop(files);
        // One that only reads is flushed too, since another rank may have written what it read ahead.
        let is_librarys = !served.as_ref().is_some_and(|it| it.serves(Scope::All));
        entry.inspect(|it| flush_openings(it.inode, it.writes.then_some(file), is_librarys));
    } else {
        RECENT.set((
            file.addr(),
            CHANGES.load(Relaxed),
            served.as_ref().map_or(ptr::null(), Arc::as_ptr),
        ));
    }
    served
}

/// The same with no lock and no count, if `file` is the one that this thread entered last. The result may
/// be used until the program's code runs, which could close the file.
#[inline]
pub unsafe fn enter_again<'c>(file: File) -> Option<&'c Served> {
    let (handle, changes, served) = RECENT.get();
    let served = if handle == file.addr() && changes == CHANGES.load(Relaxed) {
        served
    } else {
        ptr::null()
    };
    // SAFETY: no file has been closed since, and the caller's contract keeps other threads from closing this.
    unsafe { served.as_ref() }
}

/// Flushes this process's openings of one file, except for the `spared` one. The library does not ask the
/// owners, so `for_library` empties those too.
#[cold]
pub fn flush_openings(inode: Option<(u64, u64)>, spared: Option<File>, for_library: bool) {
    let is_due = |it: &&(usize, _)| Some(it.0) != spared.map(|file| file.addr());
    let served = |it: &(_, Arc<Entry>)| it.1.served.as_ref().ok().cloned();
    let due: Vec<_> = files().openings_of(inode).filter(is_due).filter_map(served).collect();
    due.iter().for_each(|served| served.flush(for_library));
}

pub fn for_each_served(act: fn(&Served)) {
    let served = files().served.clone();
    served.iter().for_each(|(_, served)| act(served));
}

/// Deals with the files that are still open. Collective.
pub fn before_finalize() {
    let entries = files().entries.clone();
    for (_, entry) in entries {
        entry.served.iter().for_each(|served| served.before_finalize());
        let _ = entry.report();
    }
}

/// Whether the library's shared pointer, which has `file`, could lose records. It says so once.
#[cold]
pub fn refuses_pointer(file: File) -> bool {
    let Some(entry) = files().entry(file).filter(|it| it.may_span_nodes) else { return false };
    *entry.refuses_pointer.get_or_init(|| {
        let is_broken = breaks_stock_pointer(&entry.path);
        if is_broken {
            let reason = entry.served.as_ref().map_or_else(String::clone, |it| it.why_not_served());
            crate::say(format_args!(
                "refusing the shared pointer of {:?}: the library's can lose records between hosts \
                 on this file system, and the drop-in does not serve the file: {reason}",
                entry.name
            ));
        }
        is_broken
    })
}

pub fn count_served() -> usize {
    files().served.len()
}

pub fn any_spans_nodes() -> bool {
    files().served.iter().any(|(_, served)| served.spans_nodes())
}
