//! The files that were opened through the drop-in, by their handles.

use std::ffi::c_int;
use std::sync::{Arc, PoisonError, RwLock};

use crate::library::File;
use crate::served::Served;

/// It is never held over an MPI call, so threads cannot block each other's collective ones.
static FILES: RwLock<Files> = RwLock::new(Files { served: Vec::new(), entries: Vec::new() });

struct Files {
    /// In the order of opening. They are few enough to search one by one.
    served: Vec<(usize, Arc<Served>)>,
    entries: Vec<(usize, Entry)>,
}

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub rank: c_int,
    /// Or why the file was left to the library.
    pub served: Result<Arc<Served>, String>,
}

pub fn insert(file: File, entry: Entry) {
    let files = &mut *FILES.write().unwrap_or_else(PoisonError::into_inner);
    files.served.extend(entry.served.iter().map(|served| (file.addr(), Arc::clone(served))));
    files.entries.push((file.addr(), entry));
}

pub fn remove(file: File) -> Option<Entry> {
    let files = &mut *FILES.write().unwrap_or_else(PoisonError::into_inner);
    files.served.retain(|(handle, _)| *handle != file.addr());
    let index = files.entries.iter().position(|(handle, _)| *handle == file.addr())?;
    Some(files.entries.swap_remove(index).1)
}

#[inline]
pub fn served(file: File) -> Option<Arc<Served>> {
    let files = FILES.read().unwrap_or_else(PoisonError::into_inner);
    files.served.iter().find(|(handle, _)| *handle == file.addr()).map(|it| Arc::clone(&it.1))
}

pub fn count_served() -> usize {
    FILES.read().unwrap_or_else(PoisonError::into_inner).served.len()
}

pub fn any_spans_nodes() -> bool {
    let files = FILES.read().unwrap_or_else(PoisonError::into_inner);
    files.served.iter().any(|(_, served)| served.spans_nodes())
}

pub fn before_finalize() {
    let served = FILES.read().unwrap_or_else(PoisonError::into_inner).served.clone();
    served.iter().for_each(|(_, served)| served.before_finalize());
}
