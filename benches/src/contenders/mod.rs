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

/// The library's own shared pointer, to which all ratios refer.
pub const STOCK: Contender = Contender::new("stock", EVERY_CALL, stock::shared_pointer);

/// In the order of the table's columns.
pub static CONTENDERS: &[Contender] = &[
    STOCK,
    Contender::new("auto", EVERY_CALL, |site| ours::open(site, &mut File::options())),
    Contender::new("queue-lock", EVERY_CALL, |site| {
        ours::open(site, File::options().strategy(Strategy::QueueLock))
    }),
    Contender::new("buffered", EVERY_CALL, |site| {
        ours::open(site, File::options().buffering(Buffering::Node))
    }),
    Contender::new("batched", &[Call::WriteShared], ours::batched),
    Contender::new("bare", EVERY_CALL, posix::bare),
    Contender::new("exscan", &[Call::WriteOrdered], stock::exscan),
    Contender {
        file_per_rank: true,
        ..Contender::new("file-per-rank", &[Call::WriteShared], posix::buffered)
    },
];

pub struct Contender {
    pub name: &'static str,
    /// The calls that it can stand in for.
    pub calls: &'static [Call],
    pub file_per_rank: bool,
    pub open: Open,
}

impl Contender {
    const fn new(name: &'static str, calls: &'static [Call], open: Open) -> Self {
        Self { name, calls, file_per_rank: false, open }
    }
}

/// Opens the file, on all ranks at once. It exists already only if the call reads.
type Open = for<'a> fn(Site<'a>) -> Opened<'a>;
type Opened<'a> = Result<Box<dyn Handle + 'a>>;

/// What to open, and for which call.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub job: &'a Job,
    pub path: &'a Path,
    pub call: Call,
}

/// A contender's open file.
pub trait Handle {
    /// Makes the call once and returns the bytes moved. `number` counts records in total order.
    fn transfer(&mut self, number: u64, record: &mut [u8]) -> Result<usize>;
    fn sync(&mut self) -> Result<()>;
    fn close(self: Box<Self>) -> Result<()>;
}
