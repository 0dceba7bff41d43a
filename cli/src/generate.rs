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

pub fn main(command: clap::Command, share: &Path) -> ExitCode {
    let Err(error) = write(command, share) else { return ExitCode::SUCCESS };
    eprintln!("sharedfp: cannot write into {share:?}: {error}");
    ExitCode::FAILURE
}

fn write(mut command: clap::Command, share: &Path) -> io::Result<()> {
    let made = |folder| {
        let folder = share.join(folder);
        fs::create_dir_all(&folder).map(|()| folder)
    };
    clap_mangen::generate_to(command.clone(), made("man/man1")?)?;
    for (shell, folder, name) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "sharedfp", &mut script);
        fs::write(made(folder)?.join(name), script)?;
    }
    Ok(())
}
