//! `sharedfp generate`: the manual pages and shell completions, where `man` and the shells look.

use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

use clap_complete::Shell;

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "sharedfp"),
    (Shell::Fish, "fish/vendor_completions.d", "sharedfp.fish"),
    (Shell::Zsh, "zsh/site-functions", "_sharedfp"),
];

pub fn main(mut command: clap::Command, share: &Path) -> ExitCode {
    let write = |folder, files: &dyn Fn(&Path) -> io::Result<()>| {
        let folder = share.join(folder);
        (fs::create_dir_all(&folder).and_then(|()| files(&folder)))
            .inspect_err(|error| eprintln!("sharedfp: cannot write into {folder:?}: {error}"))
    };
    // Each page has the version at its foot.
    let versioned =
        |it: clap::Command| it.version(env!("CARGO_PKG_VERSION")).disable_version_flag(true);
    let pages = command.clone().mut_subcommands(versioned);
    let written = write("man/man1", &|folder| clap_mangen::generate_to(pages.clone(), folder))
        .and_then(|()| {
            COMPLETIONS.into_iter().try_for_each(|(shell, folder, name)| {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command, "sharedfp", &mut script);
                write(folder, &|folder| fs::write(folder.join(name), &script))
            })
        });
    written.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
