//! Collective transfers, with the hosts' caches in step where bytes pass between them.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use sharedfp_rma::sync::lock;

use super::Engine;
use super::fence::acquire_host_later;
use crate::aggregate::{Entry, TwoPhase, Way};
use crate::context::{Call, Team};
use crate::layout::View;
use crate::stage::{Carried, Downstream, Occasion};
use crate::store::Holes;
use crate::{Error, Result};

#[cfg(feature = "drop-in")]
impl Engine {
    /// Another opening of this process may write, and this rank's next collective read must find that.
    pub fn note_other_opening(&self) {
        self.state.changes_at_read.store(u64::MAX, Relaxed);
    }
}

/// One rank's part in a collective transfer.
pub struct Together<'f> {
    pub engine: &'f Engine,
    pub team: &'f mut Team,
    pub call: Call,
}

impl Together<'_> {
    /// Writes the bytes that `memory` shows of `data` at `positions`, unless those are an error. Collective.
    pub fn write(
        &mut self,
        two_phase: &mut TwoPhase,
        positions: Result<Range<u64>>,
        (data, memory): (&[u8], &View),
    ) -> Result<Range<u64>> {
        let (engine, call, tag) = (self.engine, self.call, self.team.handle.context.lease_tag());
        let (view, is_gathered) = (&*engine.mode.view, self.enter());
        let entry = positions.clone().and_then(|positions| {
            // Rank 0's write must not land before an older one that is still in this host's cache.
            let is_ahead = |carried: &Carried| carried.pays() && !engine.store.has_unpublished();
            let may_carry = is_gathered.clone()?
                || self.shares_cache_with_rank_0()
                || engine.stages.carried.as_ref().is_some_and(is_ahead);
            Ok(Entry { view, positions, data: Some((data, memory)), may_carry, has_changed: false })
        });
        let (way, _) =
            two_phase.surveyor().survey((self.team, call), (&engine.store, &tag), entry)?;
        let positions = positions?;
        let plan = match way {
            Way::Carried(_) => {
                match &engine.stages.carried {
                    _ if is_gathered? => {}
                    Some(carried) => carried.note_write(),
                    None => engine.store.note_neighbours_write(),
                }
                engine.note_direct_write();
                return Ok(positions);
            }
            Way::Direct => None,
            Way::TwoPhase(survey) => two_phase.plan(
                (self.team, call),
                &survey,
                (view, engine.mode.is_atomic),
                positions.clone(),
            )?,
        };
        match plan {
            Some(plan) => self.write_by_aggregators(plan.fills_holes(), |team, holes| {
                plan.write(team, (&engine.store, holes), data, memory)
            }),
            None => self.agree_on_write(engine.write_from(positions.clone(), data, memory)),
        }
        .map(|()| positions)
    }

    /// Reads `positions` into the bytes that `memory` shows of `buffer`, and gives how many the file has.
    /// Collective.
    pub fn read(
        &mut self,
        two_phase: &mut TwoPhase,
        positions: Result<Range<u64>>,
        (buffer, memory): (&mut [u8], &View),
    ) -> Result<usize> {
        let (engine, call, tag) = (self.engine, self.call, self.team.handle.context.lease_tag());
        let (view, is_gathered, changes) =
            (&*engine.mode.view, self.enter(), engine.store.changes());
        let entry = |positions, may_carry, has_changed| Entry {
            view,
            positions,
            data: None,
            may_carry,
            has_changed,
        };
        let first = is_gathered.and_then(|is_gathered| {
            let has_changed = engine.has_client_caches
                && !is_gathered
                && changes != engine.state.changes_at_read.load(Relaxed);
            Ok(entry(
                positions.clone()?,
                !has_changed || self.shares_cache_with_rank_0(),
                has_changed,
            ))
        });
        let (way, has_changes) =
            two_phase.surveyor().survey((self.team, call), (&engine.store, &tag), first)?;
        let mut positions = positions?;
        if let Way::Carried(found) = way {
            return Ok(found.deliver((view, positions), buffer, memory));
        } else if has_changes {
            engine.release_all(self.team, call)?;
            engine.acquire(Occasion::Collective);
            engine.state.changes_at_read.store(engine.store.changes(), Relaxed);
        }
        let mut plan = None;
        if let Way::TwoPhase(_) = way {
            // An aggregator reads only what the file has.
            let len = self.team.decide(call, Ok(()), || engine.store.len())?;
            positions = view.clip(&positions, &(0..len));
            let clipped = Ok(entry(positions.clone(), false, false));
            if let (Way::TwoPhase(survey), _) =
                two_phase.surveyor().survey((self.team, call), (&engine.store, &tag), clipped)?
            {
                plan = two_phase.plan(
                    (self.team, call),
                    &survey,
                    (view, engine.mode.is_atomic),
                    positions.clone(),
                )?;
            }
        }
        let len = (positions.end - positions.start) as usize;
        let read = match plan {
            Some(plan) => plan.read(self.team, &engine.store, buffer, memory).map(|()| len),
            None => engine.read_into(positions, buffer, memory),
        };
        self.team.agree(call, read)
    }

    /// Begins a read by aggregators whose `arguments` each rank has checked, and gives the file's length
    /// with them. Collective.
    pub fn len_to_read<T>(&mut self, arguments: Result<T>) -> Result<(T, u64)> {
        let engine = self.engine;
        // Other hosts measure the file and read it for this rank, and must see its own writes.
        let ready = self.enter().and(engine.release(Occasion::Collective)).and(arguments);
        if engine.access.write {
            engine.acquire(Occasion::Collective);
        }
        let is_ready = ready.as_ref().map(drop).map_err(Error::clone);
        let len = self.team.decide(self.call, is_ready, || engine.store.len())?;
        Ok((ready?, len))
    }

    /// Runs a two-phase `write`, and has the ranks agree on its result. Unless it is known whether that
    /// `fills_holes`, it does if no other opening writes the file. Collective.
    pub fn write_by_aggregators(
        &mut self,
        fills_holes: Option<bool>,
        write: impl FnOnce(&mut Team, Holes) -> Result<()>,
    ) -> Result<()> {
        const SPARED: u64 = u64::MAX;
        let (engine, call) = (self.engine, self.call);
        if fills_holes == Some(false) {
            let is_gathered = engine.store.with_gather(|_| ()).is_some();
            // A rank's own writes keep their order, whichever host makes them for it.
            if !is_gathered {
                engine.release_all(self.team, call)?;
            }
            let written = write(self.team, Holes::Spared);
            return self.finish_write(
                written,
                if is_gathered { Occasion::Enter } else { Occasion::Collective },
            );
        }

        // The timer could write a result into a hole.
        let _paused = lock(&engine.state.waiting_since);
        let (ready, mut sole) = (engine.release(Occasion::Collective), None);
        // The holes are read as they are by now, whichever opening has written them.
        acquire_host_later(&engine.store);
        let len = self.team.decide(call, ready, || {
            sole = fills_holes.is_none().then(|| engine.store.exclude_other_writers()).flatten();
            if fills_holes.is_some() || sole.is_some() { engine.store.len() } else { Ok(SPARED) }
        })?;
        let holes = if len == SPARED { Holes::Spared } else { Holes::Rewritten { len } };
        let mut written = write(self.team, holes);
        if holes != Holes::Spared {
            // The next opening may write the holes as soon as this call has let it in.
            written = written.and(engine.release_host());
        }
        self.finish_write(written, Occasion::Collective)
    }

    /// Drains what must come before any rank's transfer. Tells whether owners keep the hosts in step.
    pub fn enter(&self) -> Result<bool> {
        let is_gathered = self.engine.store.begin_gathering()?;
        self.engine.release(Occasion::Enter).map(|()| is_gathered)
    }

    fn finish_write(&mut self, written: Result<()>, occasion: Occasion) -> Result<()> {
        // On one node, another rank's write for this one must pass on with this one's next lock.
        if !self.engine.has_client_caches {
            self.engine.store.note_neighbours_write();
        }
        self.engine.acquire(occasion);
        self.agree_on_write(written.and(self.engine.release(occasion)))
    }

    fn agree_on_write(&mut self, written: Result<()>) -> Result<()> {
        // No range can name what is missing: an aggregator's offsets are not positions in a view.
        self.team.agree(self.call, written.map_err(|error| error.leaving_only(0..0)))
    }

    fn shares_cache_with_rank_0(&self) -> bool {
        !self.engine.has_client_caches || self.team.topology().own_node() == 0
    }
}
