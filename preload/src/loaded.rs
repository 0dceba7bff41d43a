//! What the shared objects of this process tell about it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int, c_void};
use std::mem;

/// Whether a buffer may be in a GPU's memory. A library that takes such buffers has loaded the
/// GPU's driver by the end of `MPI_Init`.
pub fn has_device_driver() -> bool {
    const DRIVERS: [&str; 3] = ["libcuda.so", "libamdhip64.so", "libze_loader.so"];
    loaded_objects().iter().any(|path| {
        let name = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        DRIVERS.iter().any(|driver| name.starts_with(driver.as_bytes()))
    })
}

/// The paths of the MPI libraries in this process, also of those that a module loaded for itself.
pub fn mpi_libraries() -> Vec<CString> {
    let mut libraries = BTreeMap::new();
    for object in loaded_objects() {
        // SAFETY: the names are C strings, nothing is loaded anew, and `info` is plain data whose
        // name lives as long as the library, which the object's handle holds.
        unsafe {
            let handle = libc::dlopen(object.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if handle.is_null() {
                continue;
            }
            // Profiling tools define many calls, but have no use for this one.
            let symbol = libc::dlsym(handle, c"PMPI_Get_library_version".as_ptr());
            let mut info: libc::Dl_info = mem::zeroed();
            if !symbol.is_null() && libc::dladdr(symbol, &mut info) != 0 {
                libraries.insert(symbol, CStr::from_ptr(info.dli_fname).to_owned());
            }
            libc::dlclose(handle);
        }
    }
    libraries.into_values().collect()
}

fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader gives a live record, and `names` is the vector below.
        unsafe { (*names.cast::<Vec<CString>>()).push(CStr::from_ptr((*info).dlpi_name).into()) };
        0
    }
    let mut names: Vec<CString> = Vec::new();
    // SAFETY: `add` is given the type that it expects.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut names).cast()) };
    names
}
