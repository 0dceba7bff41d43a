//! The C symbols. Each has both of its names, because Fortran bindings call the `PMPI_` one.

use std::ffi::{c_char, c_int, c_void};
use std::{process, thread};

use crate::failure::{SUCCESS, check};
use crate::library::{self, Buffer, Comm, Datatype, File, Info, Offset, Request, Status};
use crate::transfer::Direction::{Read, Write};
use crate::transfer::Transfer;
use crate::{files, opening, start};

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
        export!("MPI_", $name $arguments $body);
        export!("PMPI_", $name $arguments $body);
    };
    ($prefix:literal, $name:ident($($argument:ident: $type:ty),*) $body:block) => {
        const _: () = {
            #[unsafe(export_name = concat!($prefix, stringify!($name)))]
            unsafe extern "C-unwind" fn call($($argument: $type),*) -> c_int {
                let _barrier = PanicBarrier;
                // SAFETY: the caller's contract.
                unsafe { $body }
            }
        };
    };
}

/// Exports a call on a file: ours if the file is served, and otherwise the library's.
macro_rules! on_file {
    ($(fn $name:ident($($argument:ident: $type:ty),*) |$served:ident| $ours:expr;)*) => {$(
        export!(fn $name(file: File, $($argument: $type),*) {
            match files::served(file) {
                Some($served) => $ours.map_or_else(|failure| failure.raise(file), |()| SUCCESS),
                None => library::$name(file, $($argument),*),
            }
        });
    )*};
}

macro_rules! transfers {
    ($count:ty: $($name:ident $direction:ident $method:ident($($end:ident: $type:ty)?),)*) => {$(
        on_file! {
            fn $name(buffer: Buffer, count: $count, datatype: Datatype $(, $end: *mut $type)?) |served| {
                let transfer = Transfer { direction: $direction, buffer, count: count.into(), datatype };
                served.$method(transfer $(, $end)?)
            };
        }
    )*};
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
    fn File_open(comm: Comm, name: *const c_char, mode: c_int, info: Info, file: *mut File) {
        opening::open(comm, name, mode, info, file)
    }
);
export!(
    fn File_close(file: *mut File) {
        opening::close(file)
    }
);

on_file! {
    fn File_get_amode(mode: *mut c_int) |served| {
        check(library::File_get_amode(served.handle(), mode)).map(|()| *mode = served.mode)
    };
    fn File_set_view(
        start: Offset, etype: Datatype, filetype: Datatype, form: *const c_char, info: Info
    ) |served| served.set_view(start, [etype, filetype], form, info);
    fn File_set_size(size: Offset) |served| served.set_size(size);
    fn File_seek_shared(offset: Offset, whence: c_int) |served| served.seek(offset, whence);
    fn File_get_position_shared(offset: *mut Offset) |served| served.position(offset);
    fn File_read_ordered_end(buffer: Buffer, status: *mut Status) |served| served.end(Read, status);
    fn File_write_ordered_end(buffer: Buffer, status: *mut Status) |served| served.end(Write, status);
}

transfers! {
    c_int:
    File_read_shared Read shared(status: Status),
    File_write_shared Write shared(status: Status),
    File_iread_shared Read nonblocking(request: Request),
    File_iwrite_shared Write nonblocking(request: Request),
    File_read_ordered Read ordered(status: Status),
    File_write_ordered Write ordered(status: Status),
    File_read_ordered_begin Read begin(),
    File_write_ordered_begin Write begin(),
}

#[cfg(large_counts)]
transfers! {
    library::Count:
    File_read_shared_c Read shared(status: Status),
    File_write_shared_c Write shared(status: Status),
    File_iread_shared_c Read nonblocking(request: Request),
    File_iwrite_shared_c Write nonblocking(request: Request),
    File_read_ordered_c Read ordered(status: Status),
    File_write_ordered_c Write ordered(status: Status),
    File_read_ordered_begin_c Read begin(),
    File_write_ordered_begin_c Write begin(),
}
