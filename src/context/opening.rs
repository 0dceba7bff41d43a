//! The first rounds of any opening, which make its handle.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytemuck::Zeroable;
use mpi::traits::Communicator;
use sharedfp_rma::sync::lock;
use sharedfp_rma::{Backoff, Comm};

use super::handle::check_not_failing;
use super::server::SetAside;
use super::variables::{Variables, name_unknown_variables};
use super::{Call, Context, Contribution, Handle, Place, Team, Topology, closing};
use crate::Result;
use crate::protocol::agreement::WORDS_PER_MAILBOX;

/// What a rank adds to the first round, so that rare work needs no round to ask for it.
const HAS_DEFERRED_CLOSES: u64 = 1;
const HAS_SETTINGS: u64 = 1 << 32;

/// What is cached on a communicator: the team whose rounds begin each opening.
#[derive(Default)]
struct Opener(Mutex<Option<Team>>);

/// What an opening has to go by, besides its options and the topology. It is the same on every rank.
#[derive(Debug, Default)]
pub struct Environment {
    pub variables: Variables,
    /// Newest first.
    pub set_aside: Vec<Arc<SetAside>>,
}

impl Environment {
    /// Collective.
    pub fn survey(team: &mut Team, call: Call) -> Result<Self> {
        if !team.has_settings {
            return Ok(Self::default());
        }
        Ok(Self {
            variables: Variables::agree(team, call)?,
            set_aside: SetAside::common(team, call)?,
        })
    }
}

impl Team {
    /// Begins `call` on `comm`, with options that must be the same on all ranks. Other ranks' errors
    /// call the handle `name`.
    pub fn open<C: Communicator + ?Sized>(
        comm: &C,
        call: Call,
        name: String,
        options: Result<u64>,
    ) -> Result<Self> {
        let cached = sharedfp_rma::attribute::<Opener>(comm)?;
        let mut cached = lock(&cached.0);
        let mut opener = cached.take().map_or_else(|| Self::opener(comm, call), Ok)?;
        let context = Arc::clone(&opener.handle.context);
        name_unknown_variables();
        let has_settings = Variables::is_any_set() || !SetAside::all().is_empty();
        let amount = HAS_DEFERRED_CLOSES * u64::from(closing::has_deferred())
            + HAS_SETTINGS * u64::from(has_settings);
        // It could empty a file that it then may not write.
        let options = check_not_failing().and(options);
        let options = options.map(|options| Contribution { argument: [options, 0], amount });
        // After a break, every rank fails here once, and then makes a new context.
        let agreed = opener.try_round((call, true), options, |_, _| (), |_, _| Ok(0))?;
        let opener = cached.insert(opener);
        let key =
            opener.handle.key.wrapping_add(opener.handle.channel.completed_rounds.load(Relaxed));
        let total = agreed?.total;
        if total % HAS_SETTINGS > 0 {
            closing::catch_up(opener, call)?;
        }
        let mailboxes = opener.share_memory(call, mailbox_words(&context.topology))?;
        let mut team = Self::of(Arc::new(Handle::new(context, key, name)));
        team.handle.mailboxes.get_or_init(|| mailboxes);
        closing::hook_the_end();
        (team.serial, team.has_settings) =
            (Some(closing::register(&team.handle)), total >= HAS_SETTINGS);
        Ok(team)
    }

    fn opener<C: Communicator + ?Sized>(comm: &C, call: Call) -> Result<Self> {
        let comm = Backoff::report_waits_of(call.name(), || Comm::duplicate(comm))?;
        let place = Place::here();
        let context = Context::new(comm, place.clone().unwrap_or(Place::zeroed()))?;
        let (key, words) = (context.topology.token, mailbox_words(&context.topology));
        let mut opener = Self::of(Arc::new(Handle::new(context, key, String::new())));
        opener.agree(call, place)?;
        let mailboxes = opener.share_memory(call, words)?;
        opener.handle.mailboxes.get_or_init(|| mailboxes);
        Ok(opener)
    }
}

fn mailbox_words(topology: &Topology) -> usize {
    topology.neighbours().len() * WORDS_PER_MAILBOX + 1
}
