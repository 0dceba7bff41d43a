//! Write-outs for the ends of a process that close no file: an exit, and a panic outside `run`.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once, Weak};
use std::{panic, process, thread};

use sharedfp_rma::sync::lock;

use super::{Log, TICK};
use crate::Result;
use crate::context::closing::background::{self, IS_IN_RUN};
use crate::error::say;

/// Each with the id of its process, since a forked child inherits the hooks and must not write.
static LOGS: Mutex<Vec<(u32, Weak<Log>)>> = Mutex::new(Vec::new());

pub fn register(log: &Arc<Log>) {
    static AT_EXIT: Once = Once::new();
    static ON_PANIC: Once = Once::new();
    AT_EXIT.call_once(|| {
        if !sharedfp_rma::at_exit(before_the_end) {
            say(format_args!(
                "there is no room for an exit hook, so an exit may lose logged lines"
            ));
        }
    });
    // `run` has a hook of its own, and none can be set during a panic.
    if !IS_IN_RUN.load(Relaxed) && !thread::panicking() {
        ON_PANIC.call_once(set_panic_hook);
    }
    let mut logs = lock(&LOGS);
    logs.retain(|(_, log)| log.strong_count() > 0);
    logs.push((process::id(), Arc::downgrade(log)));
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
fn each_log(write_out: fn(&Log) -> Result<()>) -> bool {
    let own = |(id, log): &(u32, Weak<Log>)| log.upgrade().filter(|_| *id == process::id());
    let is_open = |log: &Arc<Log>| log.output.try_lock().is_none_or(|output| output.is_some());
    let logs: Vec<_> = lock(&LOGS).iter().filter_map(own).filter(is_open).collect();
    for log in &logs {
        // This thread may have been stopped inside a write-out, and another rank may never answer.
        let was_in_time = if log.has_timer {
            let log = Arc::clone(log);
            matches!(background::spawn(move || _ = write_out(&log)), Ok(None))
        } else if log.check_thread().is_ok() && !log.output.is_locked() {
            let _ = write_out(log);
            true
        } else {
            false
        };
        if !was_in_time {
            say(format_args!("the last lines for {:?} may not have been written", log.path));
        }
    }
    logs.iter().any(|log| log.is_shared)
}
