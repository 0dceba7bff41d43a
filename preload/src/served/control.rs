//! A file's size, its hints, atomic mode and sync.

use std::ffi::c_int;
use std::mem;
use std::sync::atomic::Ordering::Relaxed;

use super::{Call, Scope, Served};
use crate::failure::{Outcome, answer, check, ensure};
use crate::library::{self, ERR_ARG, ERR_READ_ONLY, Info, MODE_RDONLY, Offset};
use crate::settings::Hints;

impl Served {
    pub unsafe fn size(&self, size: *mut Offset) -> Outcome {
        // SAFETY: the caller's contract.
        unsafe { answer(size, || Ok(self.engine()?.file.len()?.cast_signed())) }
    }

    /// Collective.
    pub fn set_size(&self, size: Offset) -> Outcome {
        self.resize(Call::SetSize, size, sharedfp::File::set_len)
    }

    /// Collective.
    pub fn preallocate(&self, size: Offset) -> Outcome {
        self.resize(Call::Preallocate, size, sharedfp::File::preallocate)
    }

    fn resize(
        &self,
        call: Call,
        size: Offset,
        how: fn(&mut sharedfp::File, u64) -> sharedfp::Result<()>,
    ) -> Outcome {
        let allowed =
            ensure(size >= 0, ERR_ARG).and(ensure(self.mode & MODE_RDONLY == 0, ERR_READ_ONLY));
        self.agree(call, size.cast_unsigned(), allowed.map(|()| 0))?;
        self.exclusively(|engine| Ok(how(&mut engine.file, size.cast_unsigned())?))
    }

    /// Collective.
    pub fn sync(&self) -> Outcome {
        let is_ours = self.serves(Scope::All);
        let theirs = if is_ours { Ok(()) } else { self.sync_in_library() };
        let calls = self.calls.load(Relaxed);
        let is_used = is_ours || mem::replace(&mut self.state().calls_at_sync, calls) != calls;
        let ours = self.agree(Call::Sync, 0, Ok(is_used.into())).and_then(|users| {
            // A second sync of the same file would cost a program that never uses our side.
            let syncs = users > 0 || self.engine()?.file.description().client_caches();
            if syncs {
                self.exclusively(|engine| Ok(engine.file.sync()?))?;
            }
            if is_ours {
                return Ok(());
            }
            // The library's next read or seek finds whatever this host has cached.
            let refreshed = self.engine().and_then(|it| Ok(it.file.refresh_host(syncs)?));
            self.agree(Call::Sync, 0, refreshed.map(|()| 0)).map(drop)
        });
        if ours.is_err() {
            self.state().calls_at_sync = u64::MAX;
        }
        theirs.and(ours)
    }

    /// Collective. The library hears of it too, since it answers `MPI_File_get_atomicity`.
    pub fn set_atomicity(&self, flag: c_int) -> Outcome {
        let is_atomic = flag != 0;
        self.agree(Call::SetAtomicity, is_atomic.into(), Ok(0))?;
        // SAFETY: see `handle`.
        check(unsafe { library::File_set_atomicity(self.handle, flag) })?;
        let kind = self.exclusively(|engine| {
            engine.file.set_atomic(is_atomic)?;
            Ok(engine.view.kind)
        })?;
        let scope = self.scope_for(kind, is_atomic);
        if self.serves(Scope::All) == (scope == Scope::All) {
            return Ok(());
        }
        let carried = self.carry_own_pointer(scope);
        self.change_over(scope).and(carried)
    }

    /// Brings the rank's own pointer to the side whose calls will move it in the new `scope`.
    fn carry_own_pointer(&self, scope: Scope) -> Outcome {
        if scope == Scope::Pointer {
            let etypes = self.engine().map(|it| it.view.etypes(it.own.load(Relaxed)))?;
            return self.seek_in_library(etypes);
        }
        let (etypes, engine) = (self.position_in_library()?, self.engine()?);
        engine.own.store(engine.view.step(0, etypes)?, Relaxed);
        Ok(())
    }

    /// Collective.
    pub unsafe fn set_info(&self, info: Info) -> Outcome {
        // SAFETY: the caller's contract.
        let hints =
            unsafe { check(library::File_set_info(self.handle, info)).map(|()| Hints::of(info)) }?;
        self.agree(Call::SetInfo, 0, hints.as_ref().map(|_| 0).map_err(|it| *it))?;
        self.state().hints = Hints::default();
        self.retune(hints?)
    }

    /// Collective.
    pub(super) fn retune(&self, hints: Hints) -> Outcome {
        let old = self.state().settings;
        let new = old.tuned(&hints.agree(&self.ranks)?);
        if new != old {
            self.exclusively(|engine| Ok(engine.file.retune(&new.options())?))?;
            self.state().settings = new;
        }
        Ok(())
    }

    pub unsafe fn info(&self, info: *mut Info) -> Outcome {
        let sizes = self.engine()?.file.collective_sizes();
        let settings = self.state().settings;
        // SAFETY: the caller's contract.
        unsafe {
            check(library::File_get_info(self.handle, info))?;
            settings.report(*info, self.serves(Scope::All).then_some(sizes))
        }
    }
}
