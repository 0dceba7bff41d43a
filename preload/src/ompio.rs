//! Keeps the progress thread out of Open MPI's own MPI-IO, OMPIO.
//!
//! Any call that polls runs a callback of OMPIO's, which walks its requests while other threads may
//! be making or freeing one. So our thread would crash a program that has no thread of its own. We
//! register a stand-in for that callback, and the program's own calls still drive its requests.

use std::ffi::{CStr, c_int, c_void};
use std::mem;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use sharedfp::drop_in::is_progress_thread;

use crate::library::address_of;

type Callback = unsafe extern "C-unwind" fn() -> c_int;
type Change = unsafe extern "C-unwind" fn(Callback) -> c_int;

/// OMPIO's callback. It is set before the stand-in is registered.
static THEIRS: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn opal_progress_register(callback: Callback) -> c_int {
    // SAFETY: the library passes a callback of its own.
    unsafe { pass_on("opal_progress_register\0", callback) }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn opal_progress_unregister(callback: Callback) -> c_int {
    // SAFETY: the library passes a callback of its own.
    unsafe { pass_on("opal_progress_unregister\0", callback) }
}

unsafe fn pass_on(name: &str, mut callback: Callback) -> c_int {
    const OPAL_ERROR: c_int = -1;
    if is_ompios(callback) {
        THEIRS.store(callback as *mut c_void, Release);
        callback = stand_in;
    }
    // SAFETY: both of the library's functions have this type, and `callback` is one that it may run.
    unsafe {
        let change = mem::transmute::<*mut c_void, Option<Change>>(address_of(name));
        change.map_or(OPAL_ERROR, |change| change(callback))
    }
}

/// It asks by name, since Open MPI 4 loads OMPIO where `dlsym` does not look.
fn is_ompios(callback: Callback) -> bool {
    // SAFETY: `info` is plain data, and its name is null or lives as long as the callback.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        libc::dladdr(callback as *const c_void, &mut info) != 0
            && !info.dli_sname.is_null()
            && CStr::from_ptr(info.dli_sname) == c"mca_common_ompio_progress"
    }
}

/// Gives how many requests it has completed.
unsafe extern "C-unwind" fn stand_in() -> c_int {
    if is_progress_thread() {
        return 0;
    }
    // SAFETY: `THEIRS` is a `Callback`, and the library runs this only when it would have run that.
    unsafe { mem::transmute::<*mut c_void, Callback>(THEIRS.load(Acquire))() }
}
