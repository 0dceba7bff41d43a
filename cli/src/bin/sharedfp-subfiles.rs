//! The subfile commands of `sharedfp`, as a program of their own.

#[path = "../subfiles.rs"]
mod subfiles;

use std::process::ExitCode;

use clap::Parser;

/// Inspects a set of subfiles, joins it into one plain file, and finds sets that lost their stubs.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: subfiles::Command,
}

fn main() -> ExitCode {
    subfiles::main("sharedfp-subfiles", Arguments::parse().command)
}
