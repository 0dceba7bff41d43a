//! The `sharedfp` command.

mod check;
mod generate;
mod run;
mod subfiles;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser};

/// Runs programs under the drop-in, checks a cluster, and works with sets of subfiles.
#[derive(Parser)]
#[command(name = "sharedfp", version, long_version = long_version())]
enum Command {
    /// Run an MPI program with its MPI-IO on sharedfp
    ///
    /// It goes after the launcher, as in `mpiexec -n 8 sharedfp run --report -- ./app input`. The
    /// program must use the MPI library that `sharedfp --version` names. Each flag sets the variable that it names.
    Run(run::Arguments),
    /// Test and time sharedfp and the MPI library's shared pointer in a folder
    ///
    /// Start it with mpiexec or srun, on two hosts or more. It takes under a minute, and removes what
    /// it makes. The status is 1 if sharedfp fails a test, whatever the library's own pointer does.
    Check {
        /// A folder on the file system that your jobs will write to
        dir: PathBuf,
        /// Print one JSON object in place of the text
        #[arg(long)]
        json: bool,
        /// Give up after this long. The default keeps the whole check under a minute.
        #[arg(long, value_name = "SECONDS", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
        time_limit: u32,
    },
    #[command(flatten)]
    Subfiles(subfiles::Command),
    /// Write this command's manual pages and its completions for bash, fish and zsh
    Generate {
        /// The folder that holds `man`, such as ~/.local/share
        share: PathBuf,
    },
}

/// scripts/install names the module by this.
fn long_version() -> String {
    format!("{} for {}", env!("CARGO_PKG_VERSION"), check::library())
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Check { dir, json, time_limit } => {
            check::main(&dir, json, Duration::from_secs(time_limit.into()))
        }
        Command::Generate { share } => generate::main(Command::command(), &share),
        Command::Run(arguments) => run::main(arguments),
        Command::Subfiles(command) => subfiles::main(command),
    }
}
