//! The job whose requests `benches/nfs-requests` counts.
//!
//! ```text
//! nfs_requests WAY RECORDS FOLDER STORED MARKER
//! ```
//!
//! Ranks 0 and 1 write a file three times, from opening to closing: empty to warm up, empty again,
//! and with `RECORDS` records each. Rank 0 writes the name of each pass to `MARKER`, and "pause"
//! after it. A rank 2 reads the last file while it grows. Rank 0 then prints how many records
//! `STORED`, the server's copy of the folder, lacks.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, bail, ensure};
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives};
use sharedfp::{BatchWriter, Buffering, File, LogSink, OrderedWriter};
use sharedfp_rma::stock::StockFile;

const WRITERS: usize = 2;
const RECORD: usize = 64;

/// Call `i` of rank `r` writes record number `i * WRITERS + r`.
fn record(number: usize) -> Vec<u8> {
    format!("{}\n", format!("{number:08} ").repeat(7)).into_bytes()
}

fn write(way: &str, comm: &SimpleCommunicator, path: &Path, count: usize) -> Result<()> {
    let rank = usize::try_from(comm.rank())?;
    let mut numbers = (0..count).map(|call| call * WRITERS + rank);
    let mut records = numbers.clone().map(record);
    if way == "MPI_File_write_shared" {
        let mut file = StockFile::create(comm, path)?;
        records.try_for_each(|it| file.write_shared(&it).map(drop))?;
        return Ok(file.close()?);
    }
    let (mut options, alone) = (File::options(), SimpleCommunicator::self_comm());
    options.write(true).create(true);
    options.buffering(if way == "buffered" { Buffering::Node } else { Buffering::None });
    let mut file = options.open(if way == "write_at" { &alone } else { comm }, path)?;
    match way {
        "write_shared" | "buffered" => {
            records.try_for_each(|it| file.write_shared(&it).map(drop))?
        }
        "write_ordered" => records.try_for_each(|it| file.write_ordered(&it).map(drop))?,
        "write_at" => {
            numbers.try_for_each(|it| file.write_at((it * RECORD) as u64, &record(it)).map(drop))?
        }
        "BatchWriter" => {
            let mut batch = BatchWriter::new(&file);
            records.try_for_each(|it| batch.append(&it))?;
            batch.finish()?;
        }
        "OrderedWriter" => {
            let mut steps = OrderedWriter::new(&mut file);
            records.try_for_each(|it| steps.append(&it))?;
            steps.finish()?;
        }
        "LogSink" => {
            let mut sink = LogSink::new(file);
            records.try_for_each(|it| sink.write_all(&it))?;
            return Ok(sink.close()?);
        }
        _ => bail!("there is no way called {way}"),
    }
    Ok(file.close()?)
}

/// Reads the file until the writers have closed it. No byte may be other than zero or its last value.
fn watch(world: &SimpleCommunicator, path: &Path, stored: &Path) -> Result<()> {
    let mut file = File::open(&SimpleCommunicator::self_comm(), path)?;
    let mut read = || -> Result<Vec<u8>> {
        file.sync()?;
        let mut content = vec![0; usize::try_from(file.len()?)?];
        file.read_exact_at(0, &mut content)?;
        Ok(content)
    };
    let (mut seen, mut closed) = (Vec::new(), world.immediate_barrier());
    while let Err(pending) = closed.test() {
        closed = pending;
        seen.push(read()?);
        thread::sleep(Duration::from_millis(20));
    }
    let last = fs::read(stored)?;
    ensure!(read()? == last, "the reader does not see the closed file");
    ensure!(seen.iter().any(|it| (1..last.len()).contains(&it.len())), "the reader came too late");
    let fits = |content: &Vec<u8>| content.iter().zip(&last).all(|(&a, &b)| a == 0 || a == b);
    ensure!(seen.iter().all(fits), "the reader saw a wrong byte");
    Ok(())
}

/// How many records are not there whole, after their rank's earlier ones, and where `way` puts them.
fn lost(way: &str, content: &[u8], total: usize) -> Result<usize> {
    ensure!(content.len() <= total * RECORD, "the file is too long");
    let has_places = matches!(way, "write_ordered" | "OrderedWriter" | "write_at");
    let (mut least, mut right) = ([0; WRITERS], 0);
    for (place, found) in content.chunks_exact(RECORD).enumerate() {
        let Ok(number) = String::from_utf8_lossy(&found[..8]).parse::<usize>() else { continue };
        let least = &mut least[number % WRITERS];
        let is_due = (*least..total).contains(&number) && (!has_places || number == place);
        if is_due && found == record(number) {
            (*least, right) = (number + 1, right + 1);
        }
    }
    Ok(total - right)
}

fn main() -> ExitCode {
    sharedfp::run(|world| -> Result<()> {
        let [_, way, count, folder, stored, marker] = &Vec::from_iter(env::args())[..] else {
            bail!("usage: nfs_requests WAY RECORDS FOLDER STORED MARKER");
        };
        let (count, rank) = (count.parse()?, usize::try_from(world.rank())?);
        let (folder, stored) = (PathBuf::from(folder), Path::new(stored).join("full"));
        let team = world.split_by_color(Color::with_value((rank < WRITERS).into())).unwrap();
        let mark = |name: &str| {
            let marked = if rank == 0 { fs::write(marker, name) } else { Ok(()) };
            world.barrier();
            marked
        };
        for (name, count) in [("warm", 0), ("empty", 0), ("full", count)] {
            let path = folder.join(name);
            if world.size() > 2 {
                File::create(world, &path)?.close()?;
                world.barrier();
            }
            mark(name)?;
            if rank >= WRITERS && count > 0 {
                watch(world, &path, &stored)?;
            } else {
                if rank < WRITERS {
                    write(way, &team, &path, count)?;
                }
                world.immediate_barrier().wait();
            }
            mark("pause")?;
        }
        if rank == 0 {
            println!("{}", lost(way, &fs::read(stored)?, count * WRITERS)?);
        }
        Ok(())
    })
}
