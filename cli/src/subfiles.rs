//! Inspects a set of subfiles, and joins it into one plain file. It makes no MPI call.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Subcommand};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sharedfp::{OrphanedSet, SubfileSet};

#[derive(Subcommand)]
pub enum Command {
    /// Show a set's layout, its logical length and its subfiles
    Info(Source),
    /// Write a set's bytes to one plain file, and leave the subfiles as they are
    Join {
        #[command(flatten)]
        source: Source,
        /// The file to make, which must not exist [default: the set's stub]
        output: Option<PathBuf>,
        /// Show no progress bar
        #[arg(short, long)]
        quiet: bool,
    },
    /// List the configs in a folder that no stub claims, one a line
    ///
    /// That includes a set whose stub was moved to another folder, and one that a job is just making.
    Orphans {
        /// The folder to look in
        #[arg(default_value = ".")]
        folder: PathBuf,
        /// Also list a subfile of each set that has no config in this folder. Those of a live set
        /// look the same if they have a folder of their own
        #[arg(long)]
        without_config: bool,
    },
    /// Remove orphaned sets, and refuse any that a stub claims
    Remove {
        /// Each set, as `orphans` lists it
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
}

#[derive(Args)]
pub struct Source {
    /// The set's stub or config
    path: PathBuf,
    /// Where the subfiles are, and the config if that is not beside the stub
    #[arg(long, value_name = "DIR")]
    folder: Option<PathBuf>,
}

impl Source {
    fn open(self) -> io::Result<SubfileSet> {
        // Each subfile takes a descriptor, and a large job makes more than the usual 1024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        Ok(match self.folder {
            Some(folder) => SubfileSet::open_in(self.path, folder)?,
            None => SubfileSet::open(self.path)?,
        })
    }
}

pub fn main(command: Command) -> ExitCode {
    match run(command) {
        // A reader such as `head` may stop when it has seen enough.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            let _ = writeln!(io::stderr(), "sharedfp: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn run(command: Command) -> io::Result<()> {
    match command {
        Command::Info(source) => describe(&source.open()?, io::stdout().lock()),
        Command::Join { source, output, quiet } => {
            let set = source.open()?;
            Ok(join(&set, output.as_deref().unwrap_or(set.stub()), quiet)?)
        }
        Command::Orphans { folder, without_config } => {
            let (sets, mut out) = (OrphanedSet::list(folder)?, io::stdout().lock());
            let mut sets = sets.iter().filter(|set| without_config || set.config().is_some());
            sets.try_for_each(|it| {
                out.write_all(&[it.files()[0].as_os_str().as_bytes(), b"\n"].concat())
            })
        }
        Command::Remove { paths } => remove(&paths),
    }
}

/// Removes nothing unless each path is the one by which `orphans` lists a set.
fn remove(paths: &[PathBuf]) -> io::Result<()> {
    let paths = paths.iter().map(path::absolute).collect::<io::Result<BTreeSet<_>>>()?;
    let mut orphans = BTreeMap::new();
    for folder in paths.iter().filter_map(|path| path.parent()).collect::<BTreeSet<_>>() {
        orphans
            .extend(OrphanedSet::list(folder)?.into_iter().map(|it| (it.files()[0].clone(), it)));
    }
    let chosen = paths.iter().map(|path| {
        let refusal = || format!("{path:?} is not an orphaned set as `orphans` lists them");
        orphans.remove(path).ok_or_else(|| io::Error::other(refusal()))
    });
    Ok(chosen.collect::<io::Result<Vec<_>>>()?.into_iter().try_for_each(OrphanedSet::remove)?)
}

fn describe(set: &SubfileSet, mut out: impl Write) -> io::Result<()> {
    let size = |bytes| match bytes {
        ..1024 => format!("{bytes} bytes"),
        _ => format!("{bytes} bytes ({})", HumanBytes(bytes)),
    };
    writeln!(out, "stub         {}", set.stub().display())?;
    writeln!(out, "config       {}", set.config().display())?;
    writeln!(out, "length       {}", size(set.len()))?;
    writeln!(out, "stripe size  {}", size(set.stripe_size()))?;
    writeln!(out, "subfiles     {}", set.subfiles().len())?;
    let width = set.len().to_string().len();
    set.subfiles().try_for_each(|(path, len)| writeln!(out, "  {len:width$}  {}", path.display()))
}

fn join(set: &SubfileSet, output: &Path, quiet: bool) -> sharedfp::Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    // It draws only on a terminal, and a drop clears it.
    let bar = if quiet { ProgressBar::hidden() } else { ProgressBar::new(set.len()) };
    bar.set_style(style.expect("the template is valid"));
    set.join(output, |done| bar.set_position(done))
}
