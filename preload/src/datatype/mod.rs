//! An MPI datatype in our terms. It is translated once, and that is kept on the type as an attribute.

mod combiners;
mod contents;

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::{Arc, Mutex};

use sharedfp::drop_in::TypeMap;
use sharedfp_rma::sync::lock;

pub use self::contents::Held;
use crate::failure::{Outcome, SUCCESS, ask, check, ensure};
use crate::library::{self, Buffer, Comm, DATATYPE_NULL, Datatype, ERR_TYPE, PROC_NULL};

#[derive(Debug)]
pub struct Translated {
    pub size: u64,
    pub extent: i64,
    /// `None` if it is too irregular to list, or was made in a way that is not known here.
    pub map: Option<TypeMap>,
    /// Whether the libraries agree that it has the same map in an `external32` file.
    pub is_same_in_external32: bool,
}

thread_local! {
    /// The last predefined type that is one run from 0, and its size. Its handle is never reused.
    static PLAIN: Cell<Option<(Datatype, u64)>> = const { Cell::new(None) };
}

/// The size of `datatype`, if this thread knows it to be predefined and without holes.
#[inline]
pub fn plain_size(datatype: Datatype) -> Option<u64> {
    PLAIN.get().filter(|&(known, _)| known == datatype).map(|(_, size)| size)
}

/// Refuses a type that is not committed. Errors on `quiet` are returned.
pub unsafe fn translate(datatype: Datatype, quiet: Comm) -> Outcome<Arc<Translated>> {
    // Only the library knows, and it tells no call that only looks at the type.
    let is_committed = || {
        // SAFETY: nothing is read for a message to nobody.
        unsafe { library::Send(ptr::dangling_mut(), 1, datatype, PROC_NULL, 0, quiet) == SUCCESS }
    };
    ensure(datatype != DATATYPE_NULL && is_committed(), ERR_TYPE)?;
    // SAFETY: the library has just taken the type.
    unsafe {
        if !contents::is_predefined(datatype)? {
            return cached(datatype);
        }
        let translated = combiners::translate(datatype, 0)?;
        if translated.extent == translated.size.cast_signed() {
            PLAIN.set(Some((datatype, translated.size)));
        }
        Ok(Arc::new(translated))
    }
}

/// The attribute is an `Arc` that was turned into a pointer.
unsafe fn cached(datatype: Datatype) -> Outcome<Arc<Translated>> {
    extern "C" fn copy(
        _: Datatype,
        _: c_int,
        _: Buffer,
        _: Buffer,
        _: Buffer,
        keep: *mut c_int,
    ) -> c_int {
        // SAFETY: MPI gives a flag to fill.
        unsafe { *keep = 0 };
        SUCCESS
    }
    unsafe extern "C" fn delete(_: Datatype, _: c_int, value: Buffer, _: Buffer) -> c_int {
        // SAFETY: MPI gives each attribute back once.
        drop(unsafe { Arc::from_raw(value.cast::<Translated>()) });
        SUCCESS
    }
    // It is held throughout, so that no thread replaces an attribute that another has just got.
    static KEY: Mutex<Option<c_int>> = Mutex::new(None);
    let (known, mut value) = (&mut *lock(&KEY), ptr::null_mut());
    // SAFETY: the caller's contract, and only this function sets attributes with that key.
    unsafe {
        let make_key =
            || ask(|key| library::Type_create_keyval(copy, delete, key, ptr::null_mut()));
        let key = *known.insert(known.map_or_else(make_key, Ok)?);
        if ask(|found| library::Type_get_attr(datatype, key, &mut value, found))? == 0 {
            value = Arc::into_raw(Arc::new(combiners::translate(datatype, 0)?)).cast_mut().cast();
            check(library::Type_set_attr(datatype, key, value))?;
        }
        Arc::increment_strong_count(value.cast::<Translated>());
        Ok(Arc::from_raw(value.cast()))
    }
}
