//! The ways to do a row's work. To add one, add an entry to [`CONTENDERS`].

mod ours;
mod posix;
mod stock;

use std::path::Path;

use anyhow::Result;
use sharedfp::{Buffering, File, Strategy};

use crate::job::Job;
use crate::rows::Call;

const EVERY_CALL: &[Call] = &[Call::WriteShared, Call::ReadShared, Call::WriteOrdered];

/// The first is the library's own shared pointer, to which ratios refer.
pub static CONTENDERS: &[Contender] = &[
    Contender::peer("stock", EVERY_CALL, stock::shared_pointer),
    Contender::ours("auto", EVERY_CALL, |site, body| ours::calls(site, body, &mut File::options())),
    Contender::ours("queue-lock", EVERY_CALL, |site, body| {
        ours::calls(site, body, File::options().strategy(Strategy::QueueLock))
    }),
    Contender::ours("buffered", EVERY_CALL, |site, body| {
        ours::calls(site, body, File::options().buffering(Buffering::Node))
    }),
    Contender::ours("batched", &[Call::WriteShared], ours::batched),
    Contender::ours("ordered-writer", &[Call::WriteOrdered], ours::ordered_writer),
    Contender::peer("bare", EVERY_CALL, posix::bare),
    Contender::peer("exscan", &[Call::WriteOrdered], stock::exscan),
    Contender {
        file_per_rank: true,
        ..Contender::peer("file-per-rank", &[Call::WriteShared], posix::buffered)
    },
];

pub struct Contender {
    pub name: &'static str,
    /// The calls that it can stand in for.
    pub calls: &'static [Call],
    pub file_per_rank: bool,
    pub is_ours: bool,
    pub lend: Lend,
}

impl Contender {
    const fn ours(name: &'static str, calls: &'static [Call], lend: Lend) -> Self {
        Self { name, calls, file_per_rank: false, is_ours: true, lend }
    }

    const fn peer(name: &'static str, calls: &'static [Call], lend: Lend) -> Self {
        Self { is_ours: false, ..Self::ours(name, calls, lend) }
    }

    pub fn named(name: &str) -> &'static Self {
        CONTENDERS.iter().find(|it| it.name == name).expect("the tables name only contenders")
    }
}

/// Opens the file on all ranks at once, lends it to the body, syncs if asked to, and closes it.
/// The file exists already only if the call reads.
type Lend = fn(Site<'_>, Body<'_>) -> Result<()>;

/// Makes the calls. It ends the job on an error, since closing would wait for the other ranks.
type Body<'a> = &'a mut dyn FnMut(Transfer<'_>);

/// Makes the call once and returns the bytes moved. The number counts records in total order.
pub type Transfer<'a> = &'a mut dyn FnMut(u64, &mut [u8]) -> Result<usize>;

/// What to open, and for which call.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub job: &'a Job,
    pub path: &'a Path,
    pub call: Call,
    pub sync: bool,
}
