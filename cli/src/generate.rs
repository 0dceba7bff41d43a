//! `sharedfp generate`: the manual pages and shell completions, where `man` and the shells look.

use std::path::Path;
use std::process::ExitCode;
use std::{fs, io};

use clap_complete::Shell;
use clap_mangen::Man;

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
    let written =
        write("man/man1", &|folder| write_pages(command.clone(), folder)).and_then(|()| {
            COMPLETIONS.into_iter().try_for_each(|(shell, folder, name)| {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command, "sharedfp", &mut script);
                write(folder, &|folder| fs::write(folder.join(name), &script))
            })
        });
    written.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

/// Each page has the product and its version at its foot.
fn write_pages(command: clap::Command, folder: &Path) -> io::Result<()> {
    let mut command = command.disable_help_subcommand(true);
    command.build();
    let shown = command.get_subcommands().filter(|it| !it.is_hide_set());
    shown.chain([&command]).try_for_each(|it| {
        let page = Man::new(it.clone()).source(concat!("sharedfp ", env!("CARGO_PKG_VERSION")));
        page.generate_to(folder).map(drop)
    })
}
