//! Collective calls that fail on all ranks or on none.
//!
//! Every collective call is made of *rounds*. Ballots climb a [`Tree`](super::tree::Tree); each parent compares its
//! children's call and argument with its own and adds up their amounts. Rank 0 thus learns that
//! all have entered, and decides: it reserves the total, say. The verdict descends the same tree,
//! and tells each rank the sum of the amounts before its own. A round is a barrier, a check, a scan
//! and a broadcast in one pass, and an error rides along in place of the result.

use bytemuck::{Pod, Zeroable};
use sharedfp_rma::Backoff;

use super::{Call, Team};
use crate::{Error, Result};

/// What a rank brings to a round.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ballot {
    /// Must be the same on all ranks.
    pub argument: [u64; 2],
    pub amount: u64,
}

impl Ballot {
    pub fn argument(argument: [u64; 2]) -> Self {
        Self { argument, amount: 0 }
    }

    pub fn amount(amount: u64) -> Self {
        Self { argument: [0; 2], amount }
    }
}

/// What a rank takes from a round.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Verdict {
    state: u64,
    /// What rank 0 decided.
    pub value: u64,
    /// The sum of the lower ranks' amounts. Sums saturate.
    pub before: u64,
    pub total: u64,
}

/// A subtree's ballot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    call: u32,
    state: u32,
    argument: [u64; 2],
    amount: u64,
}

/// The states of a tally or verdict. With any but the first, an error follows it.
const AGREED: u32 = 0;
const FAILED: u32 = 1;
const IN_DIFFERENT_CALLS: u32 = 2;

/// The gravest trouble in a subtree, and among equals the lowest rank's.
#[derive(Default)]
struct Trouble {
    state: u32,
    error: Option<Error>,
}

impl Trouble {
    fn add(&mut self, state: u32, error: Error) {
        if state > self.state {
            *self = Self { state, error: Some(error) };
        } else {
            self.error = self.error.take().map(|first| first.and(&error));
        }
    }
}

impl Team {
    /// Makes one rank's failure a failure of all. Collective.
    pub fn agree<T>(&mut self, call: Call, local: Result<T>) -> Result<T> {
        let ballot = local.as_ref().map(|_| Ballot::default()).map_err(Error::clone);
        self.round(call, ballot, |_| Ok(0))?;
        local
    }

    /// How many ranks say yes. Collective.
    pub fn count(&mut self, call: Call, yes: bool) -> Result<usize> {
        Ok(self.round(call, Ok(Ballot::amount(yes.into())), |_| Ok(0))?.total as usize)
    }

    /// Runs one round. Once all ranks have entered and agree, rank 0 calls `decide` with the total
    /// of their amounts. Collective.
    pub fn round(
        &mut self,
        call: Call,
        ballot: Result<Ballot>,
        decide: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<Verdict> {
        let (verdict, trouble) = self.exchange(call, ballot, decide)?;
        trouble.error.map_or(Ok(verdict), Err)
    }

    /// Whether all ranks were in `call`. Collective, and fails only if MPI does.
    pub(super) fn are_all_in(&mut self, call: Call) -> Result<bool> {
        Ok(self.exchange(call, Ok(Ballot::default()), |_| Ok(0))?.1.error.is_none())
    }

    /// Fails only if MPI does.
    fn exchange(
        &mut self,
        call: Call,
        ballot: Result<Ballot>,
        decide: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<(Verdict, Trouble)> {
        sharedfp_rma::check_thread()?;
        Backoff::report_waits_of(call.name(), || self.climb_and_descend(call, ballot, decide))
    }

    fn climb_and_descend(
        &mut self,
        call: Call,
        ballot: Result<Ballot>,
        decide: impl FnOnce(u64) -> Result<u64>,
    ) -> Result<(Verdict, Trouble)> {
        self.links.round += 1;
        let mut trouble = Trouble::default();
        let own = ballot.unwrap_or_else(|error| {
            trouble.add(FAILED, error.on_rank(self.rank()));
            Ballot::default()
        });
        let total = self.count_children(call, own, &mut trouble)?;

        let verdict = if let Some(parent) = self.parent {
            let Trouble { state, error } = trouble;
            let tally = Tally { call: call as u32, state, argument: own.argument, amount: total };
            self.links.send(parent, bytemuck::cast(tally), error.as_ref())?;
            let verdict: Verdict = bytemuck::cast(self.links.receive(parent)?);
            trouble = Trouble::default();
            if verdict.state != AGREED.into() {
                trouble.add(verdict.state as u32, self.links.receive_error(parent)?);
            }
            verdict
        } else {
            let value = if trouble.error.is_some() { Ok(0) } else { decide(total) };
            let value = value.unwrap_or_else(|error| {
                trouble.add(FAILED, error);
                0
            });
            Verdict { state: trouble.state.into(), value, before: 0, total }
        };

        let mut before = verdict.before.saturating_add(own.amount);
        for &(child, amount) in &self.children {
            let note = bytemuck::cast(Verdict { before, ..verdict });
            self.links.send(child, note, trouble.error.as_ref())?;
            before = before.saturating_add(amount);
        }
        Ok((verdict, trouble))
    }

    /// Waits for the children's tallies, and returns this subtree's amount.
    fn count_children(&mut self, call: Call, own: Ballot, trouble: &mut Trouble) -> Result<u64> {
        let rank = self.rank();
        let mut total = own.amount;
        for (child, amount) in &mut self.children {
            let tally: Tally = bytemuck::cast(self.links.receive(*child)?);
            if tally.call != call as u32 {
                let theirs = Call::name_of(tally.call);
                let cause = format!("rank {child} is in {theirs} while rank {rank} is in {call}");
                let error = Error::invalid(cause).cure("all must make the same collective calls");
                trouble.add(IN_DIFFERENT_CALLS, error);
            } else if tally.state == AGREED && tally.argument != own.argument {
                let error = Error::invalid(format!("its arguments differ from rank {rank}'s"));
                trouble.add(FAILED, error.cure("all ranks must pass the same").on_rank(*child));
            }
            if tally.state != AGREED {
                trouble.add(tally.state, self.links.receive_error(*child)?);
            }
            *amount = tally.amount;
            total = total.saturating_add(tally.amount);
        }
        Ok(total)
    }
}
