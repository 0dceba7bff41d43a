//! `sharedfp run`: becomes the program, with the installed drop-in preloaded.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use elf::ElfStream;
use elf::abi::PT_INTERP;
use elf::endian::AnyEndian;

const LIBRARY: &str = "libsharedfp_preload.so";

/// As a shell has them.
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    /// `node` lets small writes wait in memory, and joins them; those at offsets only in a file that
    /// all ranks have opened together (SHAREDFP_BUFFERING)
    #[arg(long, value_parser = ["none", "node"], ignore_case = true)]
    buffering: Option<String>,
    /// `pointer` leaves all but the shared pointer to the MPI library (SHAREDFP_SERVE)
    #[arg(long, value_parser = ["all", "pointer"], ignore_case = true)]
    serve: Option<String>,
    /// Whether to ask MPI for MPI_THREAD_MULTIPLE in the program's place (SHAREDFP_THREAD_MULTIPLE)
    #[arg(long, value_parser = ["on", "off"], ignore_case = true)]
    thread_multiple: Option<String>,
    /// Print each file's calls, bytes and seconds at the end, with settings that would help (SHAREDFP_REPORT)
    #[arg(long)]
    report: bool,
    /// Have each rank say how it was served as it closes a file (SHAREDFP_STATS)
    #[arg(long)]
    stats: bool,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn main(arguments: Arguments) -> ExitCode {
    let (status, cause) = match command(&arguments) {
        Ok(mut command) => {
            let error = command.exec();
            let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            (status, error.to_string())
        }
        Err(cause) => (CANNOT_RUN, cause),
    };
    // In one write, so that the ranks' lines do not mix.
    let line = format!("sharedfp: cannot run {:?}: {cause}\n", arguments.command[0]);
    eprint!("{line}");
    status.into()
}

fn command(arguments: &Arguments) -> Result<Command, String> {
    let Arguments { buffering, serve, thread_multiple, report, stats, command: words } = arguments;
    if is_static(&words[0]) {
        return Err("it is linked statically, so nothing can be preloaded; link it with the shared MPI library".into());
    }
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);

    let library = installed_library()?;
    // The loader cuts this list at spaces too, but not its list of folders.
    if library.as_os_str().as_bytes().contains(&b' ') {
        let folder = library.with_file_name("").into_os_string();
        command.env("LD_LIBRARY_PATH", list([Some(folder), env::var_os("LD_LIBRARY_PATH")]));
        command.env("LD_PRELOAD", list([env::var_os("LD_PRELOAD"), Some(LIBRARY.into())]));
    } else {
        // A profiling tool must come first.
        command.env("LD_PRELOAD", list([env::var_os("LD_PRELOAD"), Some(library.into())]));
    }

    let on = |flag: &bool| flag.then_some("1");
    let settings = [
        ("SHAREDFP_BUFFERING", buffering.as_deref()),
        ("SHAREDFP_SERVE", serve.as_deref()),
        ("SHAREDFP_THREAD_MULTIPLE", thread_multiple.as_deref()),
        ("SHAREDFP_REPORT", on(report)),
        ("SHAREDFP_STATS", on(stats)),
    ];
    command.envs(settings.into_iter().filter_map(|(name, value)| Some((name, value?))));
    Ok(command)
}

/// Where `make install` puts it, or where cargo builds it.
fn installed_library() -> Result<PathBuf, String> {
    let program = env::current_exe().map_err(|error| error.to_string())?;
    let places =
        [program.ancestors().nth(2).map(|it| it.join("lib")), program.parent().map(Path::to_owned)];
    let places = places.map(|folder| folder.unwrap_or_default().join(LIBRARY));
    match places.iter().find(|place| place.is_file()) {
        Some(found) if found.as_os_str().as_bytes().contains(&b':') => Err(format!(
            "the loader takes no path with a colon, such as {found:?}; install sharedfp elsewhere"
        )),
        Some(found) => Ok(found.clone()),
        None => Err(format!("the drop-in is not at {:?}; `make install` puts it there", places[0])),
    }
}

fn list(entries: [Option<OsString>; 2]) -> OsString {
    Vec::from_iter(entries.into_iter().flatten().filter(|it| !it.is_empty())).join(OsStr::new(":"))
}

/// Such a program would run with no drop-in, and nothing would say so.
fn is_static(program: &OsStr) -> bool {
    let folders = env::var_os("PATH").filter(|_| !program.as_bytes().contains(&b'/'));
    let folders: Vec<_> =
        folders.map_or_else(|| vec![PathBuf::new()], |it| env::split_paths(&it).collect());
    let file = folders.iter().find_map(|folder| File::open(folder.join(program)).ok());
    let elf = file.and_then(|file| ElfStream::<AnyEndian, _>::open_stream(file).ok());
    elf.is_some_and(|elf| elf.segments().iter().all(|segment| segment.p_type != PT_INTERP))
}
