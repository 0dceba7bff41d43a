//! The MPI library behind this one: its constants, and its own versions of the calls.
#![allow(non_snake_case, reason = "the calls keep MPI's names")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::{mem, process};

pub use mpi::ffi::{
    MPI_Comm as Comm, MPI_Datatype as Datatype, MPI_File as File, MPI_Group as Group,
    MPI_Info as Info, MPI_Request as Request, MPI_Status as Status,
};

pub type Offset = i64;
pub type Count = i64;
pub type Buffer = *mut c_void;

macro_rules! constants {
    ($($type:ty: $($name:ident)*;)*) => {
        // SAFETY: `constants.c` defines each of these as a C constant of this type.
        unsafe extern "C" {
            $($(
                #[link_name = concat!("SHAREDFP_PRELOAD_", stringify!($name))]
                pub safe static $name: $type;
            )*)*
        }
    };
}

constants! {
    c_int: MODE_RDONLY MODE_WRONLY MODE_RDWR MODE_APPEND MODE_SEQUENTIAL SEEK_SET SEEK_CUR SEEK_END;
    c_int: MODE_DELETE_ON_CLOSE;
    c_int: ERR_ACCESS ERR_ARG ERR_COUNT ERR_INTERN ERR_IO ERR_NOT_SAME ERR_READ_ONLY ERR_TYPE;
    c_int: ERR_UNSUPPORTED_OPERATION THREAD_MULTIPLE;
    Offset: DISPLACEMENT_CURRENT;
    Datatype: BYTE CHAR INT FLOAT DOUBLE DATATYPE_NULL;
    Comm: COMM_NULL COMM_SELF COMM_WORLD;
}

/// Defines a function that calls the next `PMPI_` symbol of its name after this library's.
macro_rules! next {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        pub unsafe fn $name($($argument: $type),*) -> c_int {
            type Call = unsafe extern "C-unwind" fn($($type),*) -> c_int;
            static CALL: OnceLock<Call> = OnceLock::new();
            let call = CALL.get_or_init(|| {
                let address = find(concat!("PMPI_", stringify!($name), "\0"));
                // SAFETY: the standard gives the call this signature.
                unsafe { mem::transmute::<*mut c_void, Call>(address) }
            });
            // SAFETY: the caller's contract.
            unsafe { call($($argument),*) }
        }
    )*};
}

#[cold]
fn find(name: &str) -> *mut c_void {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
    // SAFETY: `name` is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
    if address.is_null() {
        crate::say(format_args!(
            "no {name:?} follows the drop-in; link it before MPI, and build it for this library"
        ));
        process::exit(1);
    }
    address
}

next! {
    fn Init(argc: *mut c_int, argv: *mut c_void);
    fn Init_thread(argc: *mut c_int, argv: *mut c_void, required: c_int, provided: *mut c_int);
    fn Comm_rank(comm: Comm, rank: *mut c_int);
    fn Comm_size(comm: Comm, size: *mut c_int);
    fn Comm_group(comm: Comm, group: *mut Group);
    fn Group_union(one: Group, another: Group, union: *mut Group);
    fn Group_size(group: Group, size: *mut c_int);
    fn Group_free(group: *mut Group);
    fn Comm_test_inter(comm: Comm, is_inter: *mut c_int);
    fn Type_size_x(datatype: Datatype, size: *mut Count);
    fn Type_get_extent_x(datatype: Datatype, start: *mut Count, extent: *mut Count);
    fn Type_get_true_extent_x(datatype: Datatype, start: *mut Count, extent: *mut Count);
    fn Type_create_hindexed_block(
        count: c_int, length: c_int, places: *const isize, old: Datatype, new: *mut Datatype
    );
    fn Type_commit(datatype: *mut Datatype);
    fn Type_free(datatype: *mut Datatype);
    fn Pack(
        items: Buffer, count: c_int, datatype: Datatype,
        packed: *mut u8, size: c_int, position: *mut c_int, comm: Comm
    );
    fn Pack_external_size(form: *const c_char, count: c_int, datatype: Datatype, size: *mut isize);
    fn Unpack(
        packed: *const u8, size: c_int, position: *mut c_int,
        items: Buffer, count: c_int, datatype: Datatype, comm: Comm
    );
    fn Status_set_elements_x(status: *mut Status, datatype: Datatype, count: Count);
    fn File_open(comm: Comm, name: *const c_char, mode: c_int, info: Info, file: *mut File);
    fn File_close(file: *mut File);
    fn File_call_errhandler(file: File, code: c_int);
    fn File_get_amode(file: File, mode: *mut c_int);
    fn File_get_size(file: File, size: *mut Offset);
    fn File_set_size(file: File, size: Offset);
    fn File_get_byte_offset(file: File, offset: Offset, bytes: *mut Offset);
    fn File_set_view(
        file: File, start: Offset, etype: Datatype, filetype: Datatype, form: *const c_char, info: Info
    );
    fn File_seek(file: File, offset: Offset, whence: c_int);
    fn File_seek_shared(file: File, offset: Offset, whence: c_int);
    fn File_get_position_shared(file: File, offset: *mut Offset);
    fn File_read_ordered_end(file: File, buffer: Buffer, status: *mut Status);
    fn File_write_ordered_end(file: File, buffer: Buffer, status: *mut Status);
}

/// The calls that take a count, for one type of count.
macro_rules! transfers {
    (
        $count:ty; at: $($at:ident -> $at_end:ty),*;
        shared: $($shared:ident -> $end:ty),*; begin: $($begin:ident),*
    ) => {
        next! {
            $(fn $at(
                file: File, at: Offset, buffer: Buffer, count: $count, datatype: Datatype,
                end: *mut $at_end
            );)*
            $(fn $shared(file: File, buffer: Buffer, count: $count, datatype: Datatype, end: *mut $end);)*
            $(fn $begin(file: File, buffer: Buffer, count: $count, datatype: Datatype);)*
        }
    };
}

transfers! {
    c_int;
    at: File_read_at -> Status, File_write_at -> Status,
        File_iread_at -> Request, File_iwrite_at -> Request;
    shared: File_read_shared -> Status, File_write_shared -> Status,
        File_iread_shared -> Request, File_iwrite_shared -> Request,
        File_read_ordered -> Status, File_write_ordered -> Status;
    begin: File_read_ordered_begin, File_write_ordered_begin
}

#[cfg(large_counts)]
transfers! {
    Count;
    at: File_read_at_c -> Status, File_write_at_c -> Status,
        File_iread_at_c -> Request, File_iwrite_at_c -> Request;
    shared: File_read_shared_c -> Status, File_write_shared_c -> Status,
        File_iread_shared_c -> Request, File_iwrite_shared_c -> Request,
        File_read_ordered_c -> Status, File_write_ordered_c -> Status;
    begin: File_read_ordered_begin_c, File_write_ordered_begin_c
}
