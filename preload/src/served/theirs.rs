//! The calls that we make on the library's handle. They may run its error handler, so no lock is held.

use std::ffi::c_int;
use std::mem;

use super::{Call, Scope, Served};
use crate::failure::{Failure, Outcome, ask, check};
use crate::library::{
    self, BYTE, Buffer, Count, Datatype, ERR_COUNT, File, INFO_NULL, Info, MODE_RDONLY, Offset,
    SEEK_CUR, SEEK_SET, Status, find, require,
};
use crate::memory::{Data, Direction};
use crate::view::Arguments;

impl Served {
    /// Moves calls between the library and us, after which each side sees what the other has
    /// written. A flush must come with it. Collective.
    pub(super) fn change_over(&self, scope: Scope) -> Outcome {
        self.set_scope(scope);
        if !self.engine()?.file.description().client_caches() || self.mode & MODE_RDONLY != 0 {
            return Ok(());
        }
        self.agree(Call::Sync, 0, self.sync_in_library().map(|()| 0))?;
        self.exclusively(|engine| Ok(engine.file.sync()?))
    }

    /// Gives the library the view and the pointers, for good. Collective.
    pub(super) fn hand_back(&self) -> Outcome {
        self.agree(Call::Sync, 1, Ok(0))?;
        let (view, [own, shared]) = self.exclusively(|engine| {
            let positions = [*engine.own.get_mut(), engine.file.position_shared()?];
            Ok((engine.view.arguments(), positions.map(|it| engine.view.etypes(it))))
        })?;
        // SAFETY: see `handle`; the view's types last until our side is closed.
        unsafe {
            if self.serves(Scope::All) {
                self.set_view_in_library(view, INFO_NULL)?;
                self.seek_in_library(own)?;
            }
            // The library's own pointer needs a side file, but is at 0 without one.
            if shared > 0 {
                check(library::File_seek_shared(self.handle, shared, SEEK_SET))?;
            }
        }
        Ok(())
    }

    /// Does what `MPI_MODE_APPEND` would have. Collective.
    pub(super) fn append_in_library(&self) -> Outcome {
        let end = self.size_in_library()?;
        self.seek_in_library(end)?;
        // SAFETY: see `handle`.
        check(unsafe { library::File_seek_shared(self.handle, end, SEEK_SET) })
    }

    /// Collective.
    pub(super) fn sync_in_library(&self) -> Outcome {
        // SAFETY: see `handle`.
        check(unsafe { library::File_sync(self.handle) })
    }

    /// Collective. No round may follow its failure, since other ranks may still be inside the call.
    pub(super) unsafe fn set_view_in_library(&self, view: Arguments, info: Info) -> Outcome {
        let Arguments { displacement, etype, filetype, form } = view;
        // SAFETY: the caller's contract.
        check(unsafe {
            library::File_set_view(self.handle, displacement, etype, filetype, form, info)
        })
    }

    /// Collective. Unlike a view, the library's call takes no `MPI_INFO_NULL`.
    pub(super) unsafe fn set_info_in_library(&self, mut info: Info) -> Outcome {
        // SAFETY: the caller's contract.
        unsafe {
            if info != INFO_NULL {
                return check(library::File_set_info(self.handle, info));
            }
            check(library::Info_create(&mut info))?;
            check(library::File_set_info(self.handle, info))
                .and(check(library::Info_free(&mut info)))
        }
    }

    /// Puts its individual pointer at so many etypes.
    pub(super) fn seek_in_library(&self, etypes: Offset) -> Outcome {
        // SAFETY: see `handle`.
        check(unsafe { library::File_seek(self.handle, etypes, SEEK_SET) })
    }

    pub(super) fn position_in_library(&self) -> Outcome<Offset> {
        // SAFETY: see `handle`.
        ask(|etypes| unsafe { library::File_get_position(self.handle, etypes) })
    }

    /// Where its shared pointer is, after all ranks' earlier calls. Collective.
    pub(super) fn shared_position_in_library(&self) -> Outcome<Offset> {
        // SAFETY: see `handle`.
        unsafe {
            check(library::File_seek_shared(self.handle, 0, SEEK_CUR))?;
            ask(|etypes| library::File_get_position_shared(self.handle, etypes))
        }
    }

    pub(super) fn offset_in_library(&self, etypes: Offset) -> Outcome<Offset> {
        // SAFETY: see `handle`.
        ask(|offset| unsafe { library::File_get_byte_offset(self.handle, etypes, offset) })
    }

    fn size_in_library(&self) -> Outcome<Offset> {
        // SAFETY: see `handle`.
        ask(|size| unsafe { library::File_get_size(self.handle, size) })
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
            check(match (c_int::try_from(count), large) {
                (Ok(count), _) => small(self.handle, etypes, buffer, count, datatype, &mut status),
                (Err(_), Some(large)) => {
                    large(self.handle, etypes, buffer, count, datatype, &mut status)
                }
                (Err(_), None) => return Err(Failure::Refused(ERR_COUNT)),
            })?;
            Ok(ask(|bytes| library::Get_elements_x(&status, BYTE, bytes))?.unsigned_abs())
        }
    }
}
