//! A file's size, its hints, atomic mode and sync.

use std::ffi::c_int;

use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::sync::lock;

use super::{Call, Scope, Served};
use crate::failure::{Outcome, answer, check, ensure};
use crate::library::{self, ERR_ARG, ERR_READ_ONLY, Group, Info, MODE_RDONLY, Offset};

use crate::settings::{HOSTS, Hints};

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

    /// Collective, but see [`Rendezvous`](crate::rendezvous::Rendezvous).
    pub fn sync(&self) -> Outcome {
        let is_ours = self.serves(Scope::All);
        let theirs = if is_ours { Ok(()) } else { self.sync_in_library() };
        let ours = self.engine().and_then(|engine| Ok(engine.file.sync_alone()?));
        let ours = lock(&self.rendezvous).as_mut().map_or(ours, |it| it.meet(ours));
        // The library's next read or seek finds whatever this host has cached.
        let refreshed = if is_ours {
            Ok(())
        } else {
            self.engine().and_then(|it| Ok(it.file.refresh_host()?))
        };
        theirs.and(ours).and(refreshed)
    }

    pub unsafe fn group(&self, group: *mut Group) -> Outcome {
        ensure(!group.is_null(), ERR_ARG)?;
        // SAFETY: the caller's contract.
        check(unsafe { library::Comm_group(self.ranks.quiet_comm(), group) })
    }

    pub fn is_atomic(&self) -> Outcome<bool> {
        Ok(self.engine()?.file.is_atomic())
    }

    /// Collective. The library hears of it too, for the views under which it moves the data.
    pub fn set_atomicity(&self, flag: c_int) -> Outcome {
        let is_atomic = flag != 0;
        self.agree(Call::SetAtomicity, is_atomic.into(), Ok(0))?;
        // SAFETY: the handle is open.
        self.in_library(|file| unsafe { library::File_set_atomicity(file, flag) })?;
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
        let hints = unsafe {
            self.in_library(|file| library::File_set_info(file, info)).map(|()| Hints::of(info))
        }?;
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
            self.in_library(|file| library::File_get_info(file, info))?;
            // The placeholder was not given this one.
            self.deferred.iter().try_for_each(|it| it.hints.report(HOSTS, *info))?;
            settings.report(*info, self.serves(Scope::All).then_some(sizes))
        }
    }
}
