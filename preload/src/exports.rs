//! The C symbols. Each has both of its names, because Fortran bindings call the `PMPI_` one.

use std::ffi::{c_char, c_int, c_void};
use std::time::Instant;
use std::{process, thread};

use crate::failure::{Failure, Outcome, SUCCESS, answer, check};
use crate::library::{
    Buffer, Comm, Datatype, ERR_COUNT, ERR_UNSUPPORTED_OPERATION, File, Group, Info, Offset,
    REQUEST_NULL, Request, Status, find, require,
};
use crate::memory::Data;
use crate::memory::Direction::{Read, Write};
use crate::served::Manner::{Alone, Nonblocking, Split, Together};
use crate::served::Place::{At, Own, Shared};
use crate::served::{Manner, Place, Scope, Served};
use crate::view::Arguments;
use crate::{closing, files, finish, library, opening, start};

/// Ends the process if a panic is about to cross into C. A C++ exception passes.
struct PanicBarrier;

impl Drop for PanicBarrier {
    #[inline]
    fn drop(&mut self) {
        if thread::panicking() {
            process::abort();
        }
    }
}

macro_rules! export {
    (fn $name:ident $arguments:tt $body:block) => {
        export!(stringify!($name), $arguments $body);
    };
    ($name:expr, $arguments:tt $body:block) => {
        export!(@ concat!("MPI_", $name), $arguments $body);
        export!(@ concat!("PMPI_", $name), $arguments $body);
    };
    (@ $symbol:expr, ($($argument:ident: $type:ty),*) $body:block) => {
        const _: () = {
            #[unsafe(export_name = $symbol)]
            unsafe extern "C-unwind" fn call($($argument: $type),*) -> c_int {
                let _barrier = PanicBarrier;
                // SAFETY: the caller's contract.
                unsafe { $body }
            }
        };
    };
}

/// Makes a call on `file`: `ours` if we serve its `scope`, and otherwise `theirs`. If it is one that
/// `needs_offsets`, sequential mode forbids it in any case.
#[inline(always)]
unsafe fn route(
    file: File,
    (scope, needs_offsets): (Scope, bool),
    ours: impl FnOnce(&Served) -> Outcome,
    theirs: impl FnOnce(File) -> c_int,
) -> c_int {
    let Some(served) = files::enter(file) else { return theirs(file) };
    let started = served.tally.as_ref().map(|tally| (tally, Instant::now()));
    let outcome = if served.serves(scope) {
        ours(&served)
    } else {
        let allowed = if needs_offsets { served.check_random_access() } else { Ok(()) };
        allowed.and_then(|()| served.in_library(theirs))
    };
    started.inspect(|&(tally, started)| tally.add_time(started));
    // SAFETY: the caller's contract.
    outcome.map_or_else(|failure| unsafe { failure.raise(file) }, |()| SUCCESS)
}

/// Exports calls on a file, each with the pair that `route` takes.
macro_rules! on_file {
    ($(fn $name:ident($($argument:ident: $type:ty),*) in $scope:expr => |$served:ident| $ours:expr;)*) => {$(
        export!(fn $name(file: File $(, $argument: $type)*) {
            let theirs = |file| require!(stringify!($name), (File $(, $type)*))(file $(, $argument)*);
            route(file, $scope, |$served| $ours, theirs)
        });
    )*};
}

const CONTROL: (Scope, bool) = (Scope::Control, false);
const POINTER: (Scope, bool) = (Scope::Pointer, false);
const ALL: (Scope, bool) = (Scope::All, false);
const OFFSETS: (Scope, bool) = (Scope::All, true);

#[inline(always)]
fn scope_of(place: Place) -> (Scope, bool) {
    if place == Shared { POINTER } else { OFFSETS }
}

/// Fails a transfer that is the library's. A rank of another job may make a collective one all the
/// same, so this rank must `join_empty_handed`.
#[cold]
unsafe fn refuse(file: File, manner: Manner, join_empty_handed: impl FnOnce() -> c_int) -> c_int {
    let joined = if let Together(_) | Split = manner { join_empty_handed() } else { SUCCESS };
    // SAFETY: the caller's contract.
    unsafe {
        if let Nonblocking(request) = manner
            && !request.is_null()
        {
            *request = REQUEST_NULL;
        }
        check(joined).err().unwrap_or(Failure::Refused(ERR_UNSUPPORTED_OPERATION)).raise(file)
    }
}

/// Exports transfers, and their forms with a large count.
///
/// Those do not depend on the header, since the library may be newer than the one that we were built
/// with. mpi4py then calls them in any case, so where the library lacks one we call its other form.
macro_rules! transfers {
    ($($name:ident $direction:ident $place:ident$(($at:ident))? $manner:ident$(($end:ident: $type:ty))?;)*) => {$(
        transfers!(@ $name, stringify!($name), c_int, $direction $place$(($at))? $manner$(($end: $type))?);
        #[cfg(large_counts)]
        transfers!(@ $name, concat!(stringify!($name), "_c"), crate::library::Count, $direction $place$(($at))? $manner$(($end: $type))?);
    )*};
    (@ $small:ident, $name:expr, $count:ty, $direction:ident $place:ident$(($at:ident))? $manner:ident$(($end:ident: $type:ty))?) => {
        export!($name, (file: File, $($at: Offset,)? buffer: Buffer, count: $count, datatype: Datatype $(, $end: *mut $type)?) {
            let data = Data { direction: $direction, buffer, count: count.into(), datatype };
            let theirs = |file: File, count: $count| {
                let same = find!($name, (File, $(offset!($at),)? Buffer, $count, Datatype $(, *mut $type)?));
                let small = || require!(stringify!($small), (File, $(offset!($at),)? Buffer, c_int, Datatype $(, *mut $type)?));
                match (same, c_int::try_from(i64::from(count))) {
                    (Some(call), _) => call(file, $($at,)? buffer, count, datatype $(, $end)?),
                    (None, Ok(count)) => small()(file, $($at,)? buffer, count, datatype $(, $end)?),
                    (None, Err(_)) => Failure::Refused(ERR_COUNT).raise(file),
                }
            };
            let (place, manner) = ($place$(($at))?, $manner$(($end))?);
            // Such a transfer runs none of the program's code before its error handler.
            if let Some(served) = files::enter_again(file).filter(|it| it.serves(Scope::All) && it.tally.is_none()) {
                return served.transfer(data, place, manner).map_or_else(|it| it.raise(file), |()| SUCCESS);
            }
            route(file, scope_of(place), |served| served.transfer(data, place, manner), |own| {
                match place == Shared && files::refuses_pointer(file) {
                    true => refuse(own, manner, || theirs(own, 0)),
                    false => theirs(own, count),
                }
            })
        });
    };
}

/// The type of an explicit offset, once for each that a call has.
macro_rules! offset {
    ($at:ident) => {
        Offset
    };
}

export!(
    fn Init(argc: *mut c_int, argv: *mut c_void) {
        start::init(argc, argv, None)
    }
);
export!(
    fn Init_thread(argc: *mut c_int, argv: *mut c_void, required: c_int, provided: *mut c_int) {
        start::init(argc, argv, Some((required, provided)))
    }
);
export!(
    fn Finalize() {
        finish::finalize()
    }
);
export!(
    fn Abort(comm: Comm, status: c_int) {
        sharedfp::drop_in::rescue_in_time(true);
        library::Abort(comm, status)
    }
);

/// Exports a pair of calls that set and delete an attribute.
macro_rules! attributes {
    ($set:ident, $delete:ident) => {
        export!(
            fn $set(comm: Comm, key: c_int, value: Buffer) {
                finish::note_attribute(comm, key, true, library::Comm_set_attr(comm, key, value))
            }
        );
        export!(
            fn $delete(comm: Comm, key: c_int) {
                finish::note_attribute(comm, key, false, library::Comm_delete_attr(comm, key))
            }
        );
    };
}

attributes!(Comm_set_attr, Comm_delete_attr);
attributes!(Attr_put, Attr_delete);

export!(
    fn Query_thread(provided: *mut c_int) {
        start::query_thread(provided)
    }
);
export!(
    fn File_open(comm: Comm, name: *const c_char, mode: c_int, info: Info, file: *mut File) {
        opening::open(comm, name, mode, info, file)
    }
);
export!(
    fn File_close(file: *mut File) {
        closing::close(file)
    }
);

on_file! {
    fn File_get_amode(mode: *mut c_int) in CONTROL => |it| answer(mode, || Ok(it.mode));
    fn File_set_view(
        displacement: Offset, etype: Datatype, filetype: Datatype, form: *const c_char, info: Info
    ) in CONTROL => |it| it.set_view(Arguments { displacement, etype, filetype, form }, info);
    fn File_get_group(group: *mut Group) in POINTER => |it| it.group(group);
    fn File_get_atomicity(flag: *mut c_int) in POINTER => |it| answer(flag, || it.is_atomic().map(c_int::from));
    fn File_set_atomicity(flag: c_int) in POINTER => |it| it.set_atomicity(flag);
    fn File_set_info(info: Info) in POINTER => |it| it.set_info(info);

    fn File_get_info(info: *mut Info) in POINTER => |it| it.info(info);
    fn File_get_size(size: *mut Offset) in POINTER => |it| it.size(size);
    fn File_sync() in POINTER => |it| it.sync();
    fn File_seek_shared(offset: Offset, whence: c_int) in (Scope::Pointer, true) => |it| it.seek_shared(offset, whence);
    fn File_get_position_shared(offset: *mut Offset) in POINTER => |it| it.position_shared(offset);
    fn File_read_ordered_end(buffer: Buffer, status: *mut Status) in POINTER => |it| it.end(Read, Shared, status);
    fn File_write_ordered_end(buffer: Buffer, status: *mut Status) in POINTER => |it| it.end(Write, Shared, status);

    fn File_get_view(
        displacement: *mut Offset, etype: *mut Datatype, filetype: *mut Datatype, form: *mut c_char
    ) in ALL => |it| it.get_view(displacement, [etype, filetype], form);
    fn File_get_type_extent(datatype: Datatype, extent: *mut isize) in ALL
        => |it| it.in_library(|file| library::File_get_type_extent(file, datatype, extent));
    fn File_get_byte_offset(etypes: Offset, offset: *mut Offset) in ALL => |it| it.byte_offset(etypes, offset);
    fn File_set_size(size: Offset) in ALL => |it| it.set_size(size);
    fn File_preallocate(size: Offset) in ALL => |it| it.preallocate(size);
    fn File_seek(offset: Offset, whence: c_int) in OFFSETS => |it| it.seek(offset, whence);
    fn File_get_position(offset: *mut Offset) in OFFSETS => |it| it.position(offset);
    fn File_read_all_end(buffer: Buffer, status: *mut Status) in ALL => |it| it.end(Read, Own, status);
    fn File_write_all_end(buffer: Buffer, status: *mut Status) in ALL => |it| it.end(Write, Own, status);
    fn File_read_at_all_end(buffer: Buffer, status: *mut Status) in ALL => |it| it.end(Read, At(0), status);
    fn File_write_at_all_end(buffer: Buffer, status: *mut Status) in ALL => |it| it.end(Write, At(0), status);
}

transfers! {
    File_read_shared Read Shared Alone(status: Status);
    File_write_shared Write Shared Alone(status: Status);
    File_iread_shared Read Shared Nonblocking(request: Request);
    File_iwrite_shared Write Shared Nonblocking(request: Request);
    File_read_ordered Read Shared Together(status: Status);
    File_write_ordered Write Shared Together(status: Status);
    File_read_ordered_begin Read Shared Split;
    File_write_ordered_begin Write Shared Split;
    File_read Read Own Alone(status: Status);
    File_write Write Own Alone(status: Status);
    File_iread Read Own Nonblocking(request: Request);
    File_iwrite Write Own Nonblocking(request: Request);
    File_read_all Read Own Together(status: Status);
    File_write_all Write Own Together(status: Status);
    File_iread_all Read Own Nonblocking(request: Request);
    File_iwrite_all Write Own Nonblocking(request: Request);
    File_read_all_begin Read Own Split;
    File_write_all_begin Write Own Split;
    File_read_at Read At(offset) Alone(status: Status);
    File_write_at Write At(offset) Alone(status: Status);
    File_iread_at Read At(offset) Nonblocking(request: Request);
    File_iwrite_at Write At(offset) Nonblocking(request: Request);
    File_read_at_all Read At(offset) Together(status: Status);
    File_write_at_all Write At(offset) Together(status: Status);
    File_iread_at_all Read At(offset) Nonblocking(request: Request);
    File_iwrite_at_all Write At(offset) Nonblocking(request: Request);
    File_read_at_all_begin Read At(offset) Split;
    File_write_at_all_begin Write At(offset) Split;
}
