//! Counts the program's threads. Any thread is one, unless it is known to be MPI's or ours.
//!
//! MPI's are those that appear while a lone thread starts it. Ours come from [`spawn`]. None of
//! these calls is collective.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::{fs, io};

use crate::sync::lock;

/// The ids of the threads that are not the program's.
static BYSTANDERS: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

thread_local!(static IS_OURS: Cell<bool> = const { Cell::new(false) });

/// Starts the thread `sharedfp-{name}`, which must run none of the program's calls.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    struct Listed(Option<u32>);

    impl Drop for Listed {
        fn drop(&mut self) {
            self.0.map(|id| lock(&BYSTANDERS).remove(&id));
        }
    }

    thread::Builder::new().name(format!("sharedfp-{name}")).spawn(|| {
        IS_OURS.set(true);
        let _listed = Listed(own_id().inspect(|&id| _ = lock(&BYSTANDERS).insert(id)));
        work()
    })
}

/// Whether this thread came from [`spawn`].
#[inline]
pub fn is_ours() -> bool {
    IS_OURS.get()
}

/// How many threads the program has at most. Without `/proc`, nobody can tell.
pub fn of_the_program() -> Option<usize> {
    let bystanders = lock(&BYSTANDERS);
    // A listing could miss a thread while another ends. This number cannot.
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let all = status.lines().find_map(|line| line.strip_prefix("Threads:"))?;
    let is_alive = |id: &&u32| Path::new(&format!("/proc/self/task/{id}")).exists();
    all.trim().parse::<usize>().ok()?.checked_sub(bystanders.iter().filter(is_alive).count())
}

/// Declares that no other thread that exists now will ever make a call, as a test harness can.
pub fn disregard_others() {
    let (Some(own), Ok(tasks)) = (own_id(), fs::read_dir("/proc/self/task")) else { return };
    let ids = tasks.filter_map(|task| id_in(&task.ok()?.path()));
    lock(&BYSTANDERS).extend(ids.filter(|&id| id != own));
}

/// Runs `init`, and notes the threads that MPI starts in it. Beside another thread of the program,
/// which may start some too, they cannot be told apart.
pub fn starting_mpi<T>(init: impl FnOnce() -> T) -> T {
    let is_alone = of_the_program() == Some(1);
    let started = init();
    if is_alone {
        disregard_others();
    }
    started
}

/// The shim's `MPI_Init_thread` has this run the library's.
#[unsafe(no_mangle)]
unsafe extern "C" fn sharedfp_starting_mpi(
    init: unsafe extern "C" fn(*mut c_int, *mut c_void, c_int, *mut c_int) -> c_int,
    argc: *mut c_int,
    argv: *mut c_void,
    required: c_int,
    provided: *mut c_int,
) -> c_int {
    // SAFETY: these are the arguments of the program's own call.
    starting_mpi(|| unsafe { init(argc, argv, required, provided) })
}

/// As `/proc` has it, which may be of another namespace than `gettid`.
fn own_id() -> Option<u32> {
    id_in(&fs::read_link("/proc/thread-self").ok()?)
}

fn id_in(task: &Path) -> Option<u32> {
    task.file_name()?.to_str()?.parse().ok()
}
