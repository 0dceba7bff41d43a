//! The MPI library behind this one: its constants, and its own versions of the calls.
#![allow(non_snake_case, reason = "the calls keep MPI's names")]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::process;

pub use mpi::ffi::{
    MPI_Comm as Comm, MPI_Datatype as Datatype, MPI_Errhandler as Errhandler, MPI_File as File,
    MPI_Group as Group, MPI_Info as Info, MPI_Op as Op, MPI_Request as Request,
    MPI_Status as Status,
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
    c_int: MODE_RDONLY MODE_WRONLY MODE_RDWR MODE_APPEND MODE_DELETE_ON_CLOSE MODE_SEQUENTIAL;
    c_int: MODE_CREATE MODE_EXCL SEEK_SET SEEK_CUR SEEK_END ERR_BAD_FILE ERR_FILE_EXISTS ERR_NO_SUCH_FILE;
    c_int: ERR_ACCESS ERR_ARG ERR_BUFFER ERR_COUNT ERR_INTERN ERR_IO ERR_NOT_SAME ERR_NO_MEM ERR_NO_SPACE;
    c_int: ERR_QUOTA ERR_READ_ONLY ERR_TYPE ERR_UNSUPPORTED_OPERATION;
    c_int: THREAD_SINGLE THREAD_MULTIPLE PROC_NULL MAX_INFO_KEY MAX_INFO_VAL ORDER_C;
    c_int: DISTRIBUTE_BLOCK DISTRIBUTE_CYCLIC DISTRIBUTE_DFLT_DARG;
    c_int: COMBINER_NAMED COMBINER_DUP COMBINER_CONTIGUOUS COMBINER_VECTOR COMBINER_HVECTOR;
    c_int: COMBINER_INDEXED COMBINER_HINDEXED COMBINER_INDEXED_BLOCK COMBINER_HINDEXED_BLOCK;
    c_int: COMBINER_STRUCT COMBINER_SUBARRAY COMBINER_DARRAY COMBINER_RESIZED COMBINER_F90_REAL;
    c_int: COMBINER_F90_COMPLEX COMBINER_F90_INTEGER;
    Offset: DISPLACEMENT_CURRENT;
    Datatype: BYTE INT LONG UNSIGNED_LONG LONG_INT WCHAR DATATYPE_NULL;
    Comm: COMM_NULL COMM_SELF COMM_WORLD;
    Info: INFO_NULL;
    Request: REQUEST_NULL;
    File: FILE_NULL;
    Errhandler: ERRORS_RETURN;
    Op: MAX;
}

/// The library's own `PMPI_` call of this name, if it has that. It is looked for once.
macro_rules! find {
    ($name:expr, ($($type:ty),*)) => {{
        type Call = unsafe extern "C-unwind" fn($($type),*) -> std::ffi::c_int;
        static CALL: std::sync::OnceLock<Option<Call>> = std::sync::OnceLock::new();
        *CALL.get_or_init(|| {
            let address = $crate::library::address_of(concat!("PMPI_", $name, "\0"));
            // SAFETY: the standard gives the call this signature, and null is `None`.
            #[allow(unused_unsafe, reason = "some uses are within an unsafe block")]
            unsafe { std::mem::transmute::<*mut std::ffi::c_void, Option<Call>>(address) }
        })
    }};
}

/// The same, for a call that every library has.
macro_rules! require {
    ($name:expr, $types:tt) => {
        $crate::library::find!($name, $types).unwrap_or_else(|| $crate::library::missing($name))
    };
}

pub(crate) use {find, require};

/// Defines a function that makes the library's own call.
macro_rules! next {
    ($(fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[allow(clippy::too_many_arguments, reason = "the standard has them")]
        pub unsafe fn $name($($argument: $type),*) -> c_int {
            let call = require!(stringify!($name), ($($type),*));
            // SAFETY: the caller's contract.
            unsafe { call($($argument),*) }
        }
    )*};
}

/// The next symbol of this name, which ends in a zero, after this library's. It may be null.
#[cold]
pub fn address_of(name: &str) -> *mut c_void {
    let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
    // SAFETY: `name` is a C string.
    unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }
}

#[cold]
pub fn missing(name: &str) -> ! {
    crate::say(format_args!(
        "no PMPI_{name} follows the drop-in; link it before MPI, and build it for this library"
    ));
    process::exit(1);
}

pub type CopyAttribute =
    extern "C" fn(Datatype, c_int, Buffer, Buffer, Buffer, *mut c_int) -> c_int;
pub type DeleteAttribute = unsafe extern "C" fn(Datatype, c_int, Buffer, Buffer) -> c_int;

next! {
    fn Init(argc: *mut c_int, argv: *mut c_void);
    fn Init_thread(argc: *mut c_int, argv: *mut c_void, required: c_int, provided: *mut c_int);
    fn Finalize();
    fn Abort(comm: Comm, status: c_int);
    fn Comm_set_attr(comm: Comm, key: c_int, value: Buffer);
    fn Comm_delete_attr(comm: Comm, key: c_int);
    fn Query_thread(provided: *mut c_int);
    fn T_init_thread(required: c_int, provided: *mut c_int);
    fn T_finalize();
    fn T_cvar_get_index(name: *const c_char, index: *mut c_int);
    fn T_cvar_handle_alloc(index: c_int, object: Buffer, handle: *mut Buffer, count: *mut c_int);
    fn T_cvar_handle_free(handle: *mut Buffer);
    fn T_cvar_read(handle: Buffer, value: *mut u8);
    fn Comm_rank(comm: Comm, rank: *mut c_int);
    fn Comm_size(comm: Comm, size: *mut c_int);
    fn Comm_split(comm: Comm, color: c_int, key: c_int, new: *mut Comm);
    fn Comm_group(comm: Comm, group: *mut Group);
    fn Comm_create_group(comm: Comm, group: Group, tag: c_int, new: *mut Comm);
    fn Comm_free(comm: *mut Comm);
    fn Error_class(code: c_int, class: *mut c_int);
    fn Iallreduce(own: *const c_int, all: *mut c_int, count: c_int, datatype: Datatype, op: Op, comm: Comm, request: *mut Request);
    fn Test(request: *mut Request, is_done: *mut c_int, status: *mut Status);
    fn Group_incl(group: Group, count: c_int, ranks: *const c_int, new: *mut Group);
    fn Group_union(one: Group, another: Group, union: *mut Group);
    fn Group_size(group: Group, size: *mut c_int);
    fn Group_free(group: *mut Group);
    fn Comm_test_inter(comm: Comm, is_inter: *mut c_int);
    fn Send(items: Buffer, count: c_int, datatype: Datatype, to: c_int, tag: c_int, comm: Comm);
    fn Info_create(info: *mut Info);
    fn Info_free(info: *mut Info);
    fn Info_set(info: Info, key: *const c_char, value: *const c_char);
    fn Info_get(info: Info, key: *const c_char, room: c_int, value: *mut u8, found: *mut c_int);
    fn Info_get_nkeys(info: Info, count: *mut c_int);
    fn Info_get_nthkey(info: Info, index: c_int, key: *mut u8);
    fn Type_size_x(datatype: Datatype, size: *mut Count);
    fn Type_get_extent_x(datatype: Datatype, start: *mut Count, extent: *mut Count);
    fn Type_get_true_extent_x(datatype: Datatype, start: *mut Count, extent: *mut Count);
    fn Type_get_envelope(
        datatype: Datatype,
        integers: *mut c_int, addresses: *mut c_int, types: *mut c_int, combiner: *mut c_int
    );
    fn Type_get_contents(
        datatype: Datatype, most_integers: c_int, most_addresses: c_int, most_types: c_int,
        integers: *mut c_int, addresses: *mut isize, types: *mut Datatype
    );
    fn Type_create_keyval(copy: CopyAttribute, delete: DeleteAttribute, key: *mut c_int, state: Buffer);
    fn Type_get_attr(datatype: Datatype, key: c_int, value: *mut Buffer, found: *mut c_int);
    fn Type_set_attr(datatype: Datatype, key: c_int, value: Buffer);
    fn Type_create_hindexed_block(
        count: c_int, length: c_int, places: *const isize, old: Datatype, new: *mut Datatype
    );
    fn Type_dup(old: Datatype, new: *mut Datatype);
    fn Type_commit(datatype: *mut Datatype);
    fn Type_free(datatype: *mut Datatype);
    fn Pack(
        items: Buffer, count: c_int, datatype: Datatype,
        packed: *mut u8, size: c_int, position: *mut c_int, comm: Comm
    );
    fn Unpack(
        packed: *const u8, size: c_int, position: *mut c_int,
        items: Buffer, count: c_int, datatype: Datatype, comm: Comm
    );
    fn Pack_external_size(form: *const c_char, count: c_int, datatype: Datatype, size: *mut isize);
    fn Pack_external(
        form: *const c_char, items: Buffer, count: c_int, datatype: Datatype,
        packed: *mut u8, size: isize, position: *mut isize
    );
    fn Unpack_external(
        form: *const c_char, packed: *const u8, size: isize, position: *mut isize,
        items: Buffer, count: c_int, datatype: Datatype
    );
    fn Get_elements_x(status: *const Status, datatype: Datatype, count: *mut Count);
    fn Status_set_elements_x(status: *mut Status, datatype: Datatype, count: Count);
    fn File_open(comm: Comm, name: *const c_char, mode: c_int, info: Info, file: *mut File);
    fn File_delete(name: *const c_char, info: Info);
    fn File_close(file: *mut File);
    fn File_call_errhandler(file: File, code: c_int);
    fn File_get_errhandler(file: File, handler: *mut Errhandler);
    fn File_set_errhandler(file: File, handler: Errhandler);
    fn File_get_size(file: File, size: *mut Offset);
    fn File_get_info(file: File, info: *mut Info);
    fn File_set_info(file: File, info: Info);
    fn File_set_atomicity(file: File, is_atomic: c_int);
    fn File_get_type_extent(file: File, datatype: Datatype, extent: *mut isize);
    fn File_sync(file: File);
    fn File_get_byte_offset(file: File, offset: Offset, bytes: *mut Offset);
    fn File_set_view(
        file: File, start: Offset, etype: Datatype, filetype: Datatype, form: *const c_char, info: Info
    );
    fn File_seek(file: File, offset: Offset, whence: c_int);
    fn File_get_position(file: File, offset: *mut Offset);
    fn File_seek_shared(file: File, offset: Offset, whence: c_int);
    fn File_get_position_shared(file: File, offset: *mut Offset);
}
