//! Whether any other thread of this process could end a wait.
//!
//! Any thread may own a handle, so ranks that wait for each other are in a deadlock only if none of
//! them has another thread that could go on. When in doubt, one could.

use std::collections::BTreeSet;
use std::sync::{Mutex, Once};
use std::{fs, process};

use mpi::environment::Threading;
use nix::libc;
use sharedfp_rma::sync::lock;

use super::requests::only_this_thread_is_awaited;

/// The start of the names of our own threads, which start no call for the program.
pub const OWN_NAME: &str = "sharedfp";

/// Threads that were there at the first opening, and have opened nothing: the process's first, as
/// under `cargo test`, and those that pass for MPI's because they have an inherited name or UCX's.
static BYSTANDERS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Notes that this thread makes collective calls.
pub fn note_caller() {
    static FIRST: Once = Once::new();
    thread_local!(static NOTED: () = _ = own_id().map(|id| lock(&BYSTANDERS).remove(&id)));
    FIRST.call_once(|| {
        let own = own_id().and_then(|id| read(&id, "comm"));
        let is_mpis =
            |id: &String| [own.as_deref(), Some("async\n")].contains(&read(id, "comm").as_deref());
        let is_bystander = |id: &String| is_mpis(id) || *id == process::id().to_string();
        lock(&BYSTANDERS).extend(all_ids().into_iter().flatten().filter(is_bystander));
    });
    let _ = NOTED.try_with(|()| ());
}

/// How often each other thread has run, if only a thread of this process can wake any of them.
pub type Sleepers = Option<Vec<String>>;

/// Once this is true, it stays so until this thread does something. It takes two looks that agree,
/// since a thread may sleep for a moment on a lock that one of ours or of MPI's holds.
pub fn is_alone(last_look: &mut Sleepers) -> bool {
    sharedfp_rma::thread_level() < Threading::Serialized || {
        let look = only_this_thread_is_awaited().then(sleepers).flatten();
        let before = std::mem::replace(last_look, look);
        before.is_some() && before == *last_look
    }
}

fn sleepers() -> Sleepers {
    let (own, mut sleepers) = (own_id()?, Vec::new());
    for id in all_ids()?.into_iter().filter(|id| *id != own) {
        if read(&id, "comm")?.starts_with(OWN_NAME) {
            continue;
        }
        // The call's number and arguments, or "running".
        let call = read(&id, "syscall")?;
        let mut words = call.split(' ');
        let number = words.next()?.parse().ok()?;
        if number == libc::SYS_futex && words.nth(3) == Some("0x0") {
            let status = read(&id, "status")?;
            sleepers
                .extend(status.lines().filter(|it| it.contains("ctxt_switches")).map(Into::into));
            continue;
        }
        let waits = if id == process::id().to_string() { &[libc::SYS_futex] } else { EVENT_LOOPS };
        if !waits.contains(&number) || !lock(&BYSTANDERS).contains(&id) {
            return None;
        }
    }
    Some(sleepers)
}

/// The system calls in which a library's helper threads wait.
const EVENT_LOOPS: &[libc::c_long] = &[
    libc::SYS_epoll_pwait,
    libc::SYS_ppoll,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_epoll_wait,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_poll,
];

fn read(id: &str, name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/self/task/{id}/{name}")).ok()
}

fn own_id() -> Option<String> {
    Some(fs::read_link("/proc/thread-self").ok()?.file_name()?.to_str()?.into())
}

fn all_ids() -> Option<Vec<String>> {
    let entries = fs::read_dir("/proc/self/task").ok()?;
    entries.map(|entry| entry.ok()?.file_name().into_string().ok()).collect()
}
