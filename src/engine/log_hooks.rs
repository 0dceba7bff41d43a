//! Starts a file's log, with write-outs for the ends of a process that close no file: an exit, and a
//! panic outside `run`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};
use std::{panic, process, thread};

use super::Engine;
use super::roster::TIMED;
use crate::Result;
use crate::context::closing::{IS_IN_RUN, LONGEST_DROP, Need, finishes_within};
use crate::error::say;
use crate::protocol::fabric::Fabric;
use crate::stage::{Downstream, Log, Output, TICK};

/// A forked child inherits the hooks, and must not write.
static PROCESS: OnceLock<u32> = OnceLock::new();

impl Engine {
    /// Whether this rank has nothing left that is to go at the shared pointer.
    pub fn needs_no_pointer(&self) -> bool {
        !self.stages.batches.has_orphans() && !self.stages.any(|it| it.need() >= Need::Progress)
    }

    /// With no `output`, the log refuses every line.
    pub fn start_log(&self, output: Result<Output>) {
        static ON_PANIC: Once = Once::new();
        self.stages
            .log
            .get_or_init(|| Log::new(self.join_timer() && self.timer_can_append(), output));
        if PROCESS.set(process::id()).is_ok() && !sharedfp_rma::at_exit(before_the_end) {
            say(format_args!(
                "there is no room for an exit hook, so an exit may lose logged lines"
            ));
        }
        // `run` has a hook of its own, and none can be set during a panic.
        if !IS_IN_RUN.load(Relaxed) && !thread::panicking() {
            ON_PANIC.call_once(set_panic_hook);
        }
    }
}

fn set_panic_hook() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        // The other hook may end the process, or log the panic.
        each_log(Log::write_out);
        report(panic);
        if cfg!(panic = "abort") { before_the_end() } else { _ = each_log(Log::write_out) }
    }));
}

extern "C" fn before_the_end() {
    if each_log(Log::rescue) {
        // The launcher is about to kill the other ranks, whose write-outs may need this one's server.
        thread::sleep(2 * TICK);
    }
}

/// Tells whether any is still open and shared with other ranks. Failures have been printed.
fn each_log(write_out: fn(&Log, &dyn Downstream) -> Result<()>) -> bool {
    let mut is_shared = false;
    let files = TIMED.files().filter(|_| PROCESS.get() == Some(&process::id()));
    for file in files.filter_map(|shared| Engine::of(&shared)) {
        let Some((log, (true, is_busy))) = file.stages.log.get().map(|log| (log, log.state()))
        else {
            continue;
        };
        let own = file.clone();
        let write = move || {
            _ = own.stages.log.get().map(|log| write_out(log, &own).and(own.release_host()))
        };
        // This thread may have been stopped inside a write-out, and another rank may never answer.
        let was_in_time = match log.has_timer {
            true => finishes_within(LONGEST_DROP, write),
            false => (log.may_write_here() && !is_busy).then(write).is_some(),
        };
        if !was_in_time {
            say(format_args!("the last lines for {:?} may not have been written", file.path));
        }
        is_shared |= file.pointer.fabric.size() > 1;
    }
    is_shared
}
