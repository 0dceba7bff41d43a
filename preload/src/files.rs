//! The files that were opened through the drop-in, by their handles.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Arc, PoisonError, RwLock};

use crate::library::File;
use crate::served::Served;

/// It is never held over an MPI call, so threads cannot block each other's collective ones.
static FILES: RwLock<BTreeMap<usize, Entry>> = RwLock::new(BTreeMap::new());

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    pub rank: c_int,
    /// Or why the file was left to the library's own pointer.
    pub served: Result<Arc<Served>, String>,
}

pub fn insert(file: File, entry: Entry) {
    FILES.write().unwrap_or_else(PoisonError::into_inner).insert(file.addr(), entry);
}

pub fn remove(file: File) -> Option<Entry> {
    FILES.write().unwrap_or_else(PoisonError::into_inner).remove(&file.addr())
}

#[inline]
pub fn served(file: File) -> Option<Arc<Served>> {
    let files = FILES.read().unwrap_or_else(PoisonError::into_inner);
    files.get(&file.addr())?.served.as_ref().ok().cloned()
}

pub fn count_served() -> usize {
    let files = FILES.read().unwrap_or_else(PoisonError::into_inner);
    files.values().filter(|entry| entry.served.is_ok()).count()
}
