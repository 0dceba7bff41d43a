//! Starting MPI: the check that it is the right library, and the thread level.
//!
//! Ranks on several nodes are best served by a progress thread, which needs `MPI_THREAD_MULTIPLE`. We
//! ask for that in the program's place, and show it the level that it asked for.

use std::ffi::{CStr, c_int, c_void};
use std::sync::{Once, OnceLock};
use std::{env, process, ptr};

use mpi::Threading;
use sharedfp::drop_in::{Variable, name_unknown_variables, rescue_at_exit};

use crate::failure::{SUCCESS, ask};
use crate::library::{self, THREAD_MULTIPLE, THREAD_SINGLE};
use crate::settings::REPORT;

use crate::{files, finish, loaded};

const RAISE: Variable<bool> = Variable::switch(&["SHAREDFP_THREAD_MULTIPLE"]);
/// With these, a user chooses the level of a plain `MPI_Init`.
const DEFAULT_LEVELS: [&str; 2] = ["OMPI_MPI_THREAD_LEVEL", "MPIR_CVAR_DEFAULT_THREAD_LEVEL"];

const NO_WINDOWS: &str = "Open MPI's `osc pt2pt` makes no window at MPI_THREAD_MULTIPLE, so give \
    mpiexec `--mca osc ^pt2pt` if the program has no windows, or has another component for them";

const NO_ABI: &str = "it cannot serve the standard ABI, so build the program with the library's own \
    mpicc, or run it with no drop-in";

/// The level that the program is shown, if the true one is higher.
static SHOWN_LEVEL: OnceLock<c_int> = OnceLock::new();

/// The value of a switch. One that is not understood is reported, and stops nothing.
pub fn read(switch: &Variable<bool>) -> Option<bool> {
    switch.read().inspect_err(|error| crate::say(format_args!("{error}"))).ok().flatten()
}

/// `MPI_Init_thread` if there is a `level`, which is the one required and the place for the one
/// provided, and otherwise `MPI_Init`.
pub unsafe fn init(
    argc: *mut c_int,
    argv: *mut c_void,
    level: Option<(c_int, *mut c_int)>,
) -> c_int {
    prepare();
    let mut unasked = 0;
    let (asked, provided) = level.unwrap_or((THREAD_SINGLE, &raw mut unasked));
    let is_chosen = level.is_none() && DEFAULT_LEVELS.iter().any(|it| env::var_os(it).is_some());
    let switch = read(&RAISE);
    let is_wanted =
        asked != THREAD_MULTIPLE && switch.unwrap_or_else(|| !is_chosen && may_span_nodes());
    let tools = (is_wanted && is_open_mpi_4()).then(ToolInterface::start).flatten();
    let loses_windows = tools.as_ref().is_some_and(ToolInterface::may_use_pt2pt);
    let raises = is_wanted && (switch.is_some() || !loses_windows);
    // SAFETY: the caller's contract.
    let code = sharedfp_rma::threads::starting_mpi(|| unsafe {
        match (raises, level) {
            (true, _) => library::Init_thread(argc, argv, THREAD_MULTIPLE, provided),
            (false, Some(_)) => library::Init_thread(argc, argv, asked, provided),
            (false, None) => library::Init(argc, argv),
        }
    });
    if code != SUCCESS {
        return code;
    }
    // Hooks in `MPI_Finalize` run last to first, and the program's own may use files. So ROMIO's and
    // ours are set now, by their first calls.
    if !cfg!(open_mpi) {
        // SAFETY: MPI is running, no file has this name, and the errors of this call are returned.
        unsafe { library::File_delete(c"ufs:".as_ptr(), library::INFO_NULL) };
    }
    // A failure shows again at each opening.
    let _ = sharedfp_rma::check_thread();
    finish::forget_hooks();
    name_unknown_variables();
    is_first_rank().then(|| read(&REPORT));
    // Hooks run last to first, so this one comes after the program's and before the library's.
    rescue_at_exit();
    // SAFETY: the caller's contract.
    match (unsafe { provided.as_mut() }, raises) {
        (Some(provided), true) if switch.is_none() && *provided > asked => {
            *provided = *SHOWN_LEVEL.get_or_init(|| asked);
        }
        (_, true) if loses_windows && is_first_rank() => crate::say(format_args!("{NO_WINDOWS}")),
        _ => {}
    }
    SUCCESS
}

pub unsafe fn query_thread(provided: *mut c_int) -> c_int {
    // SAFETY: the caller's contract.
    unsafe {
        let code = library::Query_thread(provided);
        if let (SUCCESS, Some(&shown)) = (code, SHOWN_LEVEL.get()) {
            *provided = shown;
        }
        code
    }
}

/// Whether the program's threads may be in MPI at once.
pub fn has_threads() -> bool {
    SHOWN_LEVEL.get().is_none() && sharedfp_rma::thread_level() == Threading::Multiple
}

/// Must come before any handle is looked at.
pub fn prepare() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // The calls of one library would get the handles of the other, also those that are not
        // ours to pass on. So there is no going on.
        if let [one, another, ..] = &loaded::mpi_libraries()[..] {
            let has_abi = [one, another].iter().any(|it| it.to_string_lossy().contains("mpi_abi"));
            let cure = if has_abi { NO_ABI } else { "rebuild it with the program's MPICC" };
            crate::say(format_args!(
                "the drop-in was built for another MPI library than this program's: \
                 both {one:?} and {another:?} are loaded; {cure}"
            ));
            process::exit(1);
        }
        // SAFETY: we call MPI only within the program's own MPI calls, on their threads, or at
        // `MPI_THREAD_MULTIPLE`.
        unsafe { sharedfp_rma::trust_all_threads() };
        // It must run before the hook that closes what is open, which the first opening sets.
        sharedfp_rma::before_finalize(files::before_finalize);
    });
}

/// Whether the launcher leaves it open that the job has several nodes.
pub fn may_span_nodes() -> bool {
    let is_all_local = |all, local| Some(env::var_os(all)? == env::var_os(local)?);
    let is_one_node = is_all_local("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
        .or_else(|| is_all_local("PMI_SIZE", "MPI_LOCALNRANKS"))
        .or_else(|| Some(env::var_os("SLURM_STEP_NUM_NODES")? == "1"));
    is_one_node != Some(true)
}

fn is_first_rank() -> bool {
    // SAFETY: MPI is running.
    matches!(ask(|rank| unsafe { library::Comm_rank(library::COMM_WORLD, rank) }), Ok(0))
}

/// Later versions have no `osc pt2pt`.
fn is_open_mpi_4() -> bool {
    mpi::environment::library_version().is_ok_and(|name| name.starts_with("Open MPI v4"))
}

/// Open MPI's settings, from wherever the user has put them. Dropping this before `MPI_Init` would
/// have the library load its components twice.
struct ToolInterface;

impl ToolInterface {
    fn start() -> Option<Self> {
        // SAFETY: it may be called at any time, and fills only the level.
        ask(|level| unsafe { library::T_init_thread(THREAD_SINGLE, level) }).ok().map(|_| Self)
    }

    fn may_use_pt2pt(&self) -> bool {
        let components = self.text(c"osc").unwrap_or_default();
        let is_named = components.trim_start_matches('^').split(',').any(|it| it.trim() == "pt2pt");
        components.is_empty() || is_named != components.starts_with('^')
    }

    fn text(&self, name: &CStr) -> Option<String> {
        // SAFETY: the interface is started, the variable is a text, and the buffer has the room
        // that the library asks for.
        unsafe {
            let index = ask(|index| library::T_cvar_get_index(name.as_ptr(), index)).ok()?;
            let mut handle = ptr::null_mut();
            let len =
                ask(|len| library::T_cvar_handle_alloc(index, handle, &mut handle, len)).ok()?;
            let mut text = vec![0; len.unsigned_abs() as usize + 1];
            library::T_cvar_read(handle, text.as_mut_ptr());
            library::T_cvar_handle_free(&mut handle);
            Some(CStr::from_bytes_until_nul(&text).ok()?.to_string_lossy().into_owned())
        }
    }
}

impl Drop for ToolInterface {
    fn drop(&mut self) {
        // SAFETY: it was started once for this value.
        unsafe { library::T_finalize() };
    }
}
