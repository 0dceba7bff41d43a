//! The calls that we make on the library's handle. They may run its error handler, so no lock is held.

use std::ffi::{CString, c_int};
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use super::{Call, Scope, Served};
use crate::failure::{Failure, Outcome, ask, check};
use crate::library::{
    self, BYTE, Buffer, Count, Datatype, ERR_COUNT, ERR_NO_SUCH_FILE, ERRORS_RETURN, FILE_NULL,
    File, INFO_NULL, Info, MODE_RDONLY, MODE_RDWR, MODE_WRONLY, Offset, SEEK_CUR, SEEK_SET, Status,
    find, require,
};
use crate::memory::{Data, Direction};
use crate::placeholder;
use crate::settings::Hints;
use crate::view::Arguments;

/// A file that the library has yet to open.
#[derive(Debug)]
pub struct Deferred {
    /// What the program's name had before the path.
    pub prefix: Vec<u8>,
    pub hints: Hints,
    pub opened: OnceLock<File>,
}

/// The name by which the library finds `path`, unless that is too long.
pub fn name_for_library(prefix: &[u8], path: &Path) -> Option<CString> {
    let path = path.as_os_str().as_bytes();
    // ROMIO takes what precedes a first colon for a driver's name.
    let needs_prefix = prefix.is_empty() && path.contains(&b':') && !cfg!(open_mpi);
    let name = CString::new([if needs_prefix { b"ufs:" } else { prefix }, path].concat());
    name.ok().filter(|_| path.len() < libc::PATH_MAX as usize)
}

impl Served {
    /// Makes a call on the handle by which the library has the file, or else on the placeholder.
    pub fn in_library(&self, call: impl FnOnce(File) -> c_int) -> Outcome {
        let Some(&own) = self.deferred.as_ref().and_then(|it| it.opened.get()) else {
            return check(call(self.handle));
        };
        unraised(call(own))
    }

    /// Whether calls in the library reach the file, and are collective.
    pub(super) fn is_open_in_library(&self) -> bool {
        self.deferred.as_ref().is_none_or(|it| it.opened.get().is_some())
    }

    /// Has the library open the file, unless it has. Collective.
    pub(super) fn open_in_library(&self) -> Outcome {
        let Some(deferred) = self.deferred.as_ref().filter(|it| it.opened.get().is_none()) else {
            return Ok(());
        };
        let (comm, mut file, is_atomic) = (self.ranks.duplicate()?, FILE_NULL, self.is_atomic()?);
        let access = self.mode & (MODE_RDONLY | MODE_WRONLY | MODE_RDWR);
        // The program may have renamed it, and given its old name to another file.
        let name = self
            .engine()?
            .file
            .present_path()
            .and_then(|it| name_for_library(&deferred.prefix, &it));
        self.agree(
            Call::Meet,
            1,
            name.as_ref().map(|_| 0).ok_or(Failure::Refused(ERR_NO_SUCH_FILE)),
        )?;
        let name = name.unwrap_or_default();
        // SAFETY: all arguments are live, and the handle is used only if the opening succeeds.
        unsafe {
            unraised(deferred.hints.as_info(|info| {
                library::File_open(comm.raw(), name.as_ptr(), access, info, &mut file)
            })?)?;
            placeholder::keep_handler(file);
            unraised(library::File_set_errhandler(
                *deferred.opened.get_or_init(|| file),
                ERRORS_RETURN,
            ))?;
            self.in_library(|file| library::File_set_atomicity(file, is_atomic.into()))
        }
    }

    /// Closes what that has opened. Collective.
    pub(super) fn close_in_library(&self) -> Outcome {
        let opened = self.deferred.as_ref().and_then(|it| it.opened.get().copied());
        // SAFETY: the handle is open, and the program is closing its own.
        opened.map_or(Ok(()), |mut file| unraised(unsafe { library::File_close(&mut file) }))
    }

    /// The value that `call` puts where it is told.
    fn ask_library<T: Default>(&self, call: impl FnOnce(File, *mut T) -> c_int) -> Outcome<T> {
        let mut value = T::default();
        self.in_library(|file| call(file, &raw mut value)).map(|()| value)
    }

    /// Moves calls between the library and us, after which each side sees what the other has
    /// written. A flush must come with it. Collective.
    pub(super) fn change_over(&self, scope: Scope) -> Outcome {
        self.set_scope(scope);
        let has_caches = self
            .engine()
            .map(|it| it.file.description().client_caches() || it.file.is_gathered())?;
        if !has_caches || self.mode & MODE_RDONLY != 0 {
            return Ok(());
        }
        self.agree(Call::Sync, 0, self.sync_in_library().map(|()| 0))?;
        self.exclusively(|engine| Ok(engine.file.sync()?))
    }

    /// Gives the library the view and the pointers, for good. Collective.
    pub(super) fn hand_back(&self) -> Outcome {
        self.agree(Call::Sync, 1, Ok(0))?;
        self.open_in_library()?;
        let (view, [own, shared]) = self.exclusively(|engine| {
            let positions = [*engine.own.get_mut(), engine.file.position_shared()?];
            Ok((engine.view.arguments(), positions.map(|it| engine.view.etypes(it))))
        })?;
        // SAFETY: the handle is open, and the view's types last until our side is closed.
        unsafe {
            if self.serves(Scope::All) {
                self.set_view_in_library(view, INFO_NULL)?;
                self.seek_in_library(own)?;
            }
            // The library's own pointer needs a side file, but is at 0 without one.
            if shared > 0 {
                self.in_library(|file| library::File_seek_shared(file, shared, SEEK_SET))?;
            }
        }
        Ok(())
    }

    /// Does what `MPI_MODE_APPEND` would have. Collective.
    pub(super) fn append_in_library(&self) -> Outcome {
        let end = self.size_in_library()?;
        self.seek_in_library(end)?;
        // SAFETY: the handle is open.
        self.in_library(|file| unsafe { library::File_seek_shared(file, end, SEEK_SET) })
    }

    /// Collective.
    pub(super) fn sync_in_library(&self) -> Outcome {
        // SAFETY: the handle is open.
        self.in_library(|file| unsafe { library::File_sync(file) })
    }

    /// Collective. No round may follow its failure, since other ranks may still be inside the call.
    pub(super) unsafe fn set_view_in_library(&self, view: Arguments, info: Info) -> Outcome {
        let Arguments { displacement, etype, filetype, form } = view;
        // SAFETY: the caller's contract.
        self.in_library(|file| unsafe {
            library::File_set_view(file, displacement, etype, filetype, form, info)
        })
    }

    /// Collective. Unlike a view, the library's call takes no `MPI_INFO_NULL`.
    pub(super) unsafe fn set_info_in_library(&self, info: Info) -> Outcome {
        // SAFETY: the caller's contract.
        unsafe {
            let set = |info| self.in_library(|file| library::File_set_info(file, info));
            if info == INFO_NULL { Hints::default().as_info(set)? } else { set(info) }
        }
    }

    /// Puts its individual pointer at so many etypes.
    pub(super) fn seek_in_library(&self, etypes: Offset) -> Outcome {
        // SAFETY: the handle is open.
        self.in_library(|file| unsafe { library::File_seek(file, etypes, SEEK_SET) })
    }

    pub(super) fn position_in_library(&self) -> Outcome<Offset> {
        // SAFETY: the handle is open.
        self.ask_library(|file, etypes| unsafe { library::File_get_position(file, etypes) })
    }

    /// Where its shared pointer is, after all ranks' earlier calls. Collective.
    pub(super) fn shared_position_in_library(&self) -> Outcome<Offset> {
        // SAFETY: the handle is open.
        unsafe {
            self.in_library(|file| library::File_seek_shared(file, 0, SEEK_CUR))?;
            self.ask_library(|file, etypes| library::File_get_position_shared(file, etypes))
        }
    }

    pub(super) fn offset_in_library(&self, etypes: Offset) -> Outcome<Offset> {
        // SAFETY: the handle is open.
        self.ask_library(|file, offset| unsafe {
            library::File_get_byte_offset(file, etypes, offset)
        })
    }

    fn size_in_library(&self) -> Outcome<Offset> {
        // SAFETY: the handle is open.
        self.ask_library(|file, size| unsafe { library::File_get_size(file, size) })
    }

    /// The first etype that starts after the file's last byte. Open MPI's own `MPI_SEEK_END` is wrong
    /// under a view, so this searches the byte offsets.
    pub(super) fn end_in_library(&self) -> Outcome<Offset> {
        // Those below `low` start in the file. Doubling keeps the probes near its size.
        let size = self.size_in_library()?;
        let (mut low, mut high): (Offset, _) = (0, size);
        while low < high {
            let probe = low.midpoint(high).min(low.saturating_mul(2));
            (low, high) = if self.offset_in_library(probe)? < size {
                (probe + 1, high)
            } else {
                (low, probe)
            };
        }
        Ok(low)
    }

    /// Has it move `data` at so many etypes, and gives the bytes that it reports.
    pub(super) unsafe fn transfer_in_library(&self, data: Data, etypes: Offset) -> Outcome<u64> {
        macro_rules! forms {
            ($small:literal, $large:literal) => {
                (
                    require!($small, (File, Offset, Buffer, c_int, Datatype, *mut Status))
                        as Form<c_int>,
                    find!($large, (File, Offset, Buffer, Count, Datatype, *mut Status)),
                )
            };
        }
        type Form<C> =
            unsafe extern "C-unwind" fn(File, Offset, Buffer, C, Datatype, *mut Status) -> c_int;
        let Data { direction, buffer, count, datatype } = data;
        let (small, large) = match direction {
            Direction::Read => forms!("File_read_at", "File_read_at_c"),
            Direction::Write => forms!("File_write_at", "File_write_at_c"),
        };
        // SAFETY: the caller's contract, and zeros are a valid status.
        unsafe {
            let mut status: Status = mem::zeroed();
            match (c_int::try_from(count), large) {
                (Ok(count), _) => self
                    .in_library(|file| small(file, etypes, buffer, count, datatype, &mut status)),
                (Err(_), Some(large)) => self
                    .in_library(|file| large(file, etypes, buffer, count, datatype, &mut status)),
                (Err(_), None) => Err(Failure::Refused(ERR_COUNT)),
            }?;
            Ok(ask(|bytes| library::Get_elements_x(&status, BYTE, bytes))?.unsigned_abs())
        }
    }
}

/// For a call whose error the program's handler has not seen.
fn unraised(code: c_int) -> Outcome {
    check(code).or_else(|_| {
        // SAFETY: the library has just given this code.
        Err(Failure::Refused(ask(|class| unsafe { library::Error_class(code, class) })?))
    })
}
