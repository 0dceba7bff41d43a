//! Converts FASTQ to gzipped FASTA on all ranks, in the order of the input. Each chunk becomes one
//! member of the gzip file. After a kill, the same command goes on where it was.
//!
//! ```text
//! cargo build --release --example fasta
//! mpiexec -n 4 target/release/examples/fasta lane1.fastq.gz lane2.fastq.gz -o reads.fasta.gz
//! ```

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, iter};

use anyhow::{Context, Result, bail};
use clap::Parser;
use console::Term;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use sharedfp::mpi::topology::SimpleCommunicator;
use sharedfp::mpi::traits::{Communicator, Root};
use sharedfp::{Chunk, File, Input};

const GZIP: &[u8] = b"\x1f\x8b";

/// Converts FASTQ to gzipped FASTA.
#[derive(Parser)]
struct Arguments {
    /// The FASTQ files, which may be gzipped, or `-` for standard input
    #[arg(required = true)]
    inputs: Vec<PathBuf>,
    /// The file to make, or to replace once all is converted. Until then its name ends in `.partial`
    #[arg(short, long)]
    output: PathBuf,
    /// How many bytes a rank takes at a time, before rounding to whole reads
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 20)]
    chunk: usize,
}

/// Takes one read's lines after its name: bases up to the `+`, and then as many qualities. Both may be wrapped,
/// and a line of qualities may start with `@` or `+`. Tells whether their numbers are equal.
fn take_read<'l>(
    lines: &mut impl Iterator<Item = &'l [u8]>,
    mut on_bases: impl FnMut(&[u8]),
) -> Option<bool> {
    let (mut bases, mut qualities) = (0, 0);
    loop {
        match lines.next()?.trim_ascii_end() {
            [b'+', ..] => break,
            [b'@' | b'>', ..] => return Some(false),
            line => {
                bases += line.len();
                on_bases(line);
            }
        }
    }
    while qualities < bases {
        qualities += lines.next()?.trim_ascii_end().len();
    }
    Some(qualities == bases)
}

/// The FASTQ crates read whole streams, and do not tell where a wrapped read ends in a part of one.
/// What is no read counts as a short record, for `to_fasta` to name.
fn record_len(bytes: &[u8]) -> Option<usize> {
    let mut len = 0;
    let mut lines = iter::from_fn(|| {
        let line = &bytes[len..=len + memchr::memchr(b'\n', &bytes[len..])?];
        len += line.len();
        Some(line)
    });
    if let [b'@', ..] | [0xef, 0xbb, 0xbf, b'@', ..] = lines.next()? {
        take_read(&mut lines, |_| ())?;
    }
    Some(len)
}

fn to_fasta(chunk: &Chunk) -> Result<Vec<u8>> {
    let (mut fasta, mut lines) = (Vec::new(), chunk.lines());
    while let Some((at, header)) = lines.find(|(_, line)| !line.trim_ascii().is_empty()) {
        fasta.extend([b">", &header[1..], b"\n"].concat());
        let rest = &mut lines.by_ref().map(|(_, line)| line);
        if header[0] != b'@' || take_read(rest, |bases| fasta.extend(bases)) != Some(true) {
            bail!(
                "the read at byte {at} is not `@name`, bases, `+` and as many qualities, in plain \
                 ASCII: it starts with \"{}\"",
                header[..header.len().min(40)].escape_ascii()
            );
        }
        fasta.push(b'\n');
    }
    Ok(fasta)
}

fn gzip(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

fn open_stream(path: &Path) -> io::Result<Box<dyn Read + Send>> {
    let raw: Box<dyn Read + Send> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
    let mut raw = BufReader::new(raw);
    Ok(if raw.fill_buf()?.starts_with(GZIP) {
        Box::new(MultiGzDecoder::new(raw))
    } else {
        Box::new(raw)
    })
}

/// Whether each rank can read its own part of it. `std::fs` might read what this host has cached of
/// an earlier version.
fn is_plain(path: &Path) -> bool {
    let (mut start, open) = ([0; 2], || File::open(&SimpleCommunicator::self_comm(), path));
    path.is_file() && open().and_then(|it| it.read_at(0, &mut start)).is_ok() && start != GZIP
}

fn convert(
    world: &SimpleCommunicator,
    Arguments { inputs, output, chunk }: &Arguments,
) -> Result<()> {
    let mut are_plain = world.rank() == 0 && inputs.iter().all(|path| is_plain(path));
    world.process_at_rank(0).broadcast_into(&mut are_plain);
    let input = match are_plain {
        true => Input::files(inputs),
        false => Input::streams(inputs, open_stream),
    };
    let mut chunks = input.parsed_chunks(world, *chunk, record_len)?;
    let mut partial = output.clone().into_os_string();
    partial.push(".partial");
    let mut file = File::options().resume(world, &partial, &mut chunks)?;
    let is_first = file.rank() == 0;

    // A launcher gives ranks no terminal, so the progress is told to draw all the same.
    let screen = match is_first {
        true => ProgressDrawTarget::term_like_with_hz(Box::new(Term::stderr()), 4),
        false => ProgressDrawTarget::hidden(),
    };
    let style = ProgressStyle::with_template("{msg}: {bytes}")?;
    let progress = ProgressBar::with_draw_target(None, screen).with_style(style);

    for chunk in chunks {
        let chunk = chunk?;
        let name = inputs[chunk.input].display().to_string();
        let fasta = to_fasta(&chunk).with_context(|| name.clone())?;
        file.write_in_sequence(chunk.index, &gzip(&fasta)?)?;
        progress.set_message(name);
        progress.set_position(chunk.offset);
    }
    // An empty file is not gzip.
    if file.finish_sequence()? == 0 {
        file.write_ordered(&gzip(b"")?)?;
    }
    file.sync()?;
    file.close()?;
    progress.finish_and_clear();
    if is_first {
        fs::rename(&partial, output).with_context(|| format!("renaming {partial:?}"))?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    sharedfp::run(|world| convert(world, &arguments))
}
