//! Closing, and what is then told of a file.

use std::ffi::c_int;
use std::sync::LazyLock;
use std::time::Instant;

use sharedfp::drop_in::Variable;

use crate::failure::{Failure, Outcome, SUCCESS, check};
use crate::files::{self, Entry};
use crate::library::{self, File};
use crate::start;

static STATS: LazyLock<bool> =
    LazyLock::new(|| start::read(&Variable::switch(&["SHAREDFP_STATS"])) == Some(true));

pub unsafe fn close(file: *mut File) -> c_int {
    // SAFETY: the caller's contract.
    unsafe {
        // It goes first, because another thread's opening may get the same handle at once.
        let entry = file.as_ref().and_then(|&file| files::remove(file));
        let ours = entry.as_deref().map_or(Ok(()), finish);
        let ours = ours.map_err(|failure| Failure::Raised(failure.raise(*file)));
        let theirs = check(library::File_close(file));
        // The other openings may have read ahead what the ranks went on to write through this one.
        entry.filter(|it| it.writes).inspect(|it| files::flush_openings(it.inode, None, false));
        theirs.and(ours).map_or_else(Failure::code, |()| SUCCESS)
    }
}

fn finish(entry @ Entry { name, rank, served, .. }: &Entry) -> Outcome {
    if *STATS {
        match served.as_ref().map_or_else(|reason| (None, reason.clone()), |it| it.statistics()) {
            (Some(calls), path) => {
                crate::say(format_args!("served {calls} calls on {name:?}, rank {rank}: {path}"))
            }
            (None, reason) => {
                crate::say(format_args!("stock pointer on {name:?}, rank {rank}: {reason}"))
            }
        }
    }
    let started = Instant::now();
    let closed = served.as_ref().map_or(Ok(()), |served| served.close());
    served.iter().flat_map(|it| &it.tally).for_each(|tally| tally.add_time(started));
    closed.and(entry.report())
}
