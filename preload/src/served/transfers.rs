//! Reads and writes, in all their forms.

use std::ops::{ControlFlow, Range};
use std::sync::atomic::Ordering::Relaxed;

use sharedfp::drop_in::Collective;
use sharedfp::lock::Mode;

use super::{Call, Engine, Served};
use crate::failure::{Failure, Outcome, ensure};
use crate::library::{
    ERR_ACCESS, ERR_ARG, ERR_IO, ERR_READ_ONLY, ERR_TYPE, MODE_RDONLY, MODE_WRONLY, Offset,
    REQUEST_NULL, Request, Status,
};
use crate::memory::{Bytes, Data, Direction, EXTERNAL32, LONGEST_STEP, Memory, Packing};
use crate::report::Style;
use crate::status;

/// Where a transfer goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// At so many etypes.
    At(Offset),
    /// At the rank's own pointer.
    Own,
    Shared,
}

impl Place {
    /// With no offset.
    fn kind(self) -> Self {
        if let Self::At(_) = self { Self::At(0) } else { self }
    }
}

/// Who takes part in a transfer, and where its result goes.
#[derive(Debug, Clone, Copy)]
pub enum Manner {
    Alone(*mut Status),
    Together(*mut Status),
    /// It is made at once and alone, even if it is collective, since it must wait for no other rank.
    Nonblocking(*mut Request),
    /// Its `_begin` does all the work, as the standard allows.
    Split,
}

impl Served {
    #[inline(always)]
    pub unsafe fn transfer(&self, data: Data, place: Place, manner: Manner) -> Outcome {
        self.count();
        let counted = |style, bytes| {
            let style = if place == Place::Shared { Style::SharedPointer } else { style };
            self.tally.iter().for_each(|tally| tally.add_transfer(style, data.direction, bytes));
            bytes
        };
        // SAFETY: the caller's contract.
        unsafe {
            match manner {
                Manner::Alone(status) => {
                    status::report(counted(Style::Independent, self.alone(data, place)?), status)
                }
                Manner::Together(status) => status::report(
                    counted(Style::Collective, self.together(data, place, Ok(()))?),
                    status,
                ),
                Manner::Nonblocking(request) => {
                    *request.as_mut().ok_or(Failure::Refused(ERR_ARG))? = REQUEST_NULL;
                    status::complete(counted(Style::Independent, self.alone(data, place)?), request)
                }
                Manner::Split => {
                    let is_free = ensure(self.state().begun.is_none(), ERR_IO);
                    let bytes = counted(Style::Collective, self.together(data, place, is_free)?);
                    self.state().begun = Some((data.direction, place.kind(), bytes));
                    Ok(())
                }
            }
        }
    }

    /// Ends a split collective call.
    pub unsafe fn end(&self, direction: Direction, place: Place, status: *mut Status) -> Outcome {
        self.count();
        let begun = self.state().begun.take_if(|it| (it.0, it.1) == (direction, place));
        // SAFETY: the caller's contract.
        unsafe { status::report(begun.ok_or(Failure::Refused(ERR_IO))?.2, status) }
    }

    /// Gives the bytes of memory that were moved.
    #[inline]
    unsafe fn alone(&self, data: Data, place: Place) -> Outcome<u64> {
        let engine = self.engine()?;
        // SAFETY: the caller's contract.
        let memory = unsafe { self.check(&engine, data, place) }?;
        let (file, is_short) = (&engine.file, memory.is_run() || memory.len <= LONGEST_STEP);
        let moved = match place {
            Place::Shared if engine.is_common && is_short && self.may_buffer(data) => memory
                .transfer(0..memory.len, |bytes| match bytes {
                    Bytes::Into(buffer) => Ok(file.read_shared(buffer)?.bytes),
                    Bytes::From(data) => Ok(file.write_shared(data)?.bytes),
                }),
            Place::Shared if engine.view.is_foreign() => {
                let etypes = engine.view.etypes(file.reserve_shared(memory.len)?.start);
                drop(engine);
                // SAFETY: the caller's contract.
                return unsafe { self.transfer_in_library(data, etypes) };
            }
            Place::Shared => engine.transfer(file.reserve_shared(memory.len)?.start, &memory),
            // A rank that is alone can fill the holes between its blocks, as a collective call does.
            _ if data.direction == Direction::Write
                && self.ranks.size() == 1
                && engine.view.has_holes()
                && !self.is_threaded =>
            {
                drop(engine);
                // SAFETY: the caller's contract.
                return unsafe { self.together(data, place, Ok(())) };
            }
            _ => engine.transfer(engine.take(place, memory.len)?, &memory),
        };
        Ok(memory.in_memory(moved?))
    }

    /// The same, collectively, also for a rank whose call is not `allowed`.
    unsafe fn together(&self, data: Data, place: Place, allowed: Outcome) -> Outcome<u64> {
        let checked = allowed.and(self.engine()).and_then(|engine| {
            // SAFETY: the caller's contract.
            let memory = unsafe { self.check(&engine, data, place) }?;
            let has_view = match place {
                Place::Shared => engine.is_common && self.may_buffer(data),
                _ => engine.view.is_regular_at(engine.start(place)?, memory.len),
            };
            Ok((memory.is_direct() && has_view, memory))
        });
        let call = match (place, data.direction) {
            (Place::Shared, Direction::Read) => Collective::ReadOrdered,
            (Place::Shared, Direction::Write) => Collective::WriteOrdered,
            (_, Direction::Read) => Collective::ReadAtAll,
            (_, Direction::Write) => Collective::WriteAtAll,
        };
        let direct = checked
            .as_ref()
            .map(|(is_direct, memory)| is_direct.then_some(memory))
            .map_err(|it| *it);
        let moved = self.in_one_go(call, direct, |engine, memory| {
            let moved = match place {
                Place::Shared => memory.transfer(0..memory.len, |bytes| match bytes {
                    Bytes::Into(buffer) => Ok(engine.file.read_ordered(buffer)?.bytes),
                    Bytes::From(data) => Ok(engine.file.write_ordered(data)?.bytes),
                }),
                _ => engine.step_together(engine.start(place)?, memory, 0..memory.len),
            }?;
            if place == Place::Own {
                engine.take(place, memory.len)?;
            }
            Ok(memory.in_memory(moved))
        })?;
        if let Some(moved) = moved {
            return Ok(moved);
        }

        self.agree(Call::Transfer, call as u64, checked.as_ref().map(|_| 0).map_err(|it| *it))?;
        let (_, memory) = checked?;
        let moved = if self.engine()?.view.is_foreign() {
            let reserve = |it: &mut Engine| {
                Ok(it.view.etypes(it.file.reserve_in_order(memory.len as usize)?))
            };
            // SAFETY: the caller's contract.
            unsafe { self.transfer_in_library(data, self.exclusively(reserve)?) }
        } else {
            let moved = self.exclusively(|engine| match place {
                Place::Shared => {
                    let position = engine.file.reserve_in_order(memory.len as usize)?;
                    engine.transfer(position, &memory)
                }
                _ => engine.transfer_together(engine.take(place, memory.len)?, &memory),
            });
            moved.map(|moved| memory.in_memory(moved))
        };
        self.agree(Call::Transfer, call as u64, moved.map(|_| 0)).and(moved)
    }

    /// Only a read-only file is read ahead. In another, a rank may write the next bytes at an offset,
    /// and programs expect to read those after a barrier.
    #[inline]
    fn may_buffer(&self, data: Data) -> bool {
        data.direction == Direction::Write || self.mode & MODE_RDONLY != 0 || !self.is_buffered
    }

    /// Refuses all that can be refused before a pointer moves.
    #[inline(always)]
    unsafe fn check(&self, engine: &Engine, data: Data, place: Place) -> Outcome<Memory> {
        match data.direction {
            Direction::Read => ensure(self.mode & MODE_WRONLY == 0, ERR_ACCESS),
            Direction::Write => ensure(self.mode & MODE_RDONLY == 0, ERR_READ_ONLY),
        }?;
        let view = &engine.view;
        let packing = if view.form == EXTERNAL32 { Packing::External32 } else { engine.packing };
        // SAFETY: the caller's contract.
        let memory = unsafe { Memory::new(data, packing, self.ranks.quiet_comm()) }?;
        view.check_len(memory.len)?;
        let needs_room = data.direction == Direction::Write || place == Place::Shared;
        ensure(memory.len == 0 || !needs_room || !view.shows_nothing(), ERR_TYPE)?;
        if place != Place::Shared {
            self.check_random_access()?;
            ensure(
                engine.start(place)?.saturating_add(memory.len) <= Offset::MAX.cast_unsigned(),
                ERR_ARG,
            )?;
        }
        Ok(memory)
    }
}

impl Engine {
    /// The position of a transfer that does not use the shared pointer.
    #[inline]
    fn start(&self, place: Place) -> Outcome<u64> {
        match place {
            Place::At(etypes) => self.view.step(0, etypes),
            _ => Ok(self.own.load(Relaxed)),
        }
    }

    /// The same for one that has been checked, and moves the rank's own pointer.
    #[inline]
    fn take(&self, place: Place, len: u64) -> Outcome<u64> {
        match place {
            Place::Own => Ok(self.own.fetch_add(len, Relaxed)),
            _ => self.start(place),
        }
    }

    /// The next step of `memory`.
    #[inline]
    fn step(&self, memory: &Memory, done: u64) -> Range<u64> {
        // In atomic mode, others must not come between two steps.
        memory.step(
            done,
            if memory.is_run() || self.file.is_atomic() { u64::MAX } else { self.longest_step },
        )
    }

    /// Moves all of `memory` with no other rank, and gives the bytes of the file that were moved.
    #[inline]
    fn transfer(&self, position: u64, memory: &Memory) -> Outcome<u64> {
        let mut moved = 0;
        loop {
            let (step, at) = (self.step(memory, moved), position + moved);
            let is_regular = self.view.is_regular_at(at, step.end - step.start);
            moved += memory.transfer(step.clone(), |bytes| match is_regular {
                true => self.transfer_at(at, bytes),
                false => self.transfer_runs(at, bytes),
            })?;
            if moved < step.end || moved == memory.len {
                return Ok(moved);
            }
        }
    }

    #[inline]
    fn transfer_at(&self, position: u64, bytes: Bytes<'_>) -> Outcome<usize> {
        match bytes {
            Bytes::Into(buffer) => Ok(self.file.read_at(position, buffer)?.bytes),
            Bytes::From(data) => Ok(self.file.write_at(position, data)?.bytes),
        }
    }

    /// Under an irregular view. A read ends with the first byte that the file lacks.
    fn transfer_runs(&self, position: u64, mut bytes: Bytes<'_>) -> Outcome<usize> {
        let (len, mode) = match &bytes {
            Bytes::Into(buffer) => (buffer.len(), Mode::Read),
            Bytes::From(data) => (data.len(), Mode::Write),
        };
        let guard = self.file.is_atomic().then(|| self.file.lock_range(.., mode)).transpose()?;
        let mut done = 0;
        let ended = self.view.walk(position..position + len as u64, |offset, len| {
            let run = done..done + len as usize;
            let moved = match &mut bytes {
                Bytes::Into(buffer) => self.file.read_past_view(offset, &mut buffer[run.clone()]),
                Bytes::From(data) => {
                    self.file.write_past_view(offset, &data[run.clone()]).map(|()| run.len())
                }
            };
            done += moved.as_ref().unwrap_or(&0);
            if done == run.end { ControlFlow::Continue(()) } else { ControlFlow::Break(moved) }
        })?;
        ended.transpose()?;
        guard.map(|guard| guard.release()).transpose()?;
        Ok(done)
    }

    /// Makes collective steps until no rank has any left. Each rank has its own result.
    fn transfer_together(&mut self, position: u64, memory: &Memory) -> Outcome<u64> {
        let is_regular = self.view.is_regular_at(position, memory.len);
        let (mut done, mut moved) = (if is_regular { 0 } else { memory.len }, Ok(0));
        loop {
            let wanted = self.step(memory, done);
            let Some(len) = self.file.next_step(position + wanted.start..position + wanted.end)?
            else {
                break;
            };
            let step = if self.file.is_atomic() { wanted } else { memory.step(done, len) };
            let more = self.step_together(position, memory, step.clone());
            // A read that has met the end, or a rank that has failed, has no further step.
            done =
                if more.is_ok_and(|more| done + more == step.end) { step.end } else { memory.len };
            moved = moved.and_then(|moved| Ok(moved + more?));
        }
        if is_regular { moved } else { moved.and_then(|_| self.transfer(position, memory)) }
    }

    /// Collective, also for a rank that cannot pack its bytes.
    fn step_together(&mut self, position: u64, memory: &Memory, step: Range<u64>) -> Outcome<u64> {
        let (position, mut has_joined) = (position + step.start, false);
        let mut join = |bytes: Bytes<'_>| match bytes {
            Bytes::Into(buffer) => Ok(self.file.read_at_all(position, buffer)?.bytes),
            Bytes::From(data) => Ok(self.file.write_at_all(position, data)?.bytes),
        };
        let moved = memory.transfer(step, |bytes| {
            has_joined = true;
            join(bytes)
        });
        if has_joined { moved } else { join(Bytes::none(memory.direction)).and(moved) }
    }
}
