//! Moving the two pointers, and asking where they are. MPI counts etypes, and we count bytes.

use std::ffi::c_int;
use std::io::SeekFrom;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp::drop_in::fingerprint;

use super::{Call, Engine, Served};
use crate::failure::{Outcome, answer, ensure};
use crate::library::{ERR_ARG, Offset, SEEK_CUR, SEEK_END, SEEK_SET};

impl Served {
    /// Collective.
    pub fn seek_shared(&self, offset: Offset, whence: c_int) -> Outcome {
        self.count();
        let allowed = self.check_random_access().and(check_whence(whence));
        self.agree(Call::SeekShared, fingerprint((offset, whence)), allowed.map(|()| 0))?;
        let (offset, whence) = match whence == SEEK_END && self.engine()?.view.is_foreign() {
            true => (offset.saturating_add(self.foreign_end()?), SEEK_SET),
            false => (offset, whence),
        };
        self.exclusively(|Engine { file, view, .. }| {
            if whence == SEEK_SET {
                return Ok(file.seek_shared(SeekFrom::Start(view.step(0, offset)?)).map(drop)?);
            }
            let old = file.seek_shared(SeekFrom::Current(0))?;
            let from = if whence == SEEK_END {
                let end = file.seek_shared(SeekFrom::End(0))?;
                view.end(file, end)
            } else {
                Ok(old)
            };
            let target = from.and_then(|from| view.step(from, offset));
            // Only then is it the same on all ranks, whose views may differ.
            let target =
                self.agree(Call::SeekShared, target.unwrap_or(0), target.map(|_| 0)).and(target);
            let moved = target.and_then(|target| Ok(file.seek_shared(SeekFrom::Start(target))?));
            if moved.is_err() {
                file.seek_shared(SeekFrom::Start(old))?;
            }
            moved.map(drop)
        })
    }

    /// In etypes. Collective.
    fn foreign_end(&self) -> Outcome<Offset> {
        let end = self.end_in_library();
        self.agree(Call::SeekShared, 0, end.map(|_| 0))?;
        Ok(self.ranks.max([end?.cast_unsigned()])?[0].cast_signed())
    }

    pub unsafe fn position_shared(&self, offset: *mut Offset) -> Outcome {
        self.count();
        let engine = self.engine()?;
        // SAFETY: the caller's contract.
        unsafe { answer(offset, || Ok(engine.view.etypes(engine.file.position_shared()?))) }
    }

    pub fn seek(&self, offset: Offset, whence: c_int) -> Outcome {
        self.count();
        self.check_random_access().and(check_whence(whence))?;
        let Engine { file, view, own, .. } = &*self.engine()?;
        let from = match whence {
            _ if whence == SEEK_CUR => own.load(Relaxed),
            _ if whence == SEEK_END => view.end(file, file.end()?)?,
            _ => 0,
        };
        own.store(view.step(from, offset)?, Relaxed);
        Ok(())
    }

    pub unsafe fn position(&self, offset: *mut Offset) -> Outcome {
        self.count();
        self.check_random_access()?;
        let engine = self.engine()?;
        // SAFETY: the caller's contract.
        unsafe { answer(offset, || Ok(engine.view.etypes(engine.own.load(Relaxed)))) }
    }

    pub unsafe fn byte_offset(&self, etypes: Offset, offset: *mut Offset) -> Outcome {
        let view = &self.engine()?.view;
        // SAFETY: the caller's contract.
        unsafe { answer(offset, || view.offset_of(view.step(0, etypes)?)) }
    }
}

fn check_whence(whence: c_int) -> Outcome {
    ensure([SEEK_SET, SEEK_CUR, SEEK_END].contains(&whence), ERR_ARG)
}
