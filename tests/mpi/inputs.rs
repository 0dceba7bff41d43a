//! Chunks of several files, and of streams.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{fs, iter};

use mpi::Threading;
use mpi::traits::{Communicator, CommunicatorCollectives};
use sharedfp::{Chunk, Chunks, File, Input};
use sharedfp_testkit::{Job, Rank, on_ranks};

use crate::parts::on_rank_0;
use crate::support::*;

/// Gives few bytes at a time, and is interrupted in between.
struct Trickle(fs::File, bool);

impl Read for Trickle {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.1 ^= true;
        if self.1 { Err(ErrorKind::Interrupted.into()) } else { (&self.0).take(333).read(buffer) }
    }
}

fn both_kinds(paths: &[PathBuf]) -> [Input; 2] {
    [Input::files(paths), Input::streams(paths, |it| Ok(Trickle(fs::File::open(it)?, false)))]
}

fn make(job: &Rank, texts: &[&[u8]]) -> Vec<PathBuf> {
    let paths = Vec::from_iter((0..texts.len()).map(|it| job.dir.join(format!("in-{it}"))));
    on_rank_0(job, || iter::zip(&paths, texts).for_each(|(path, it)| fs::write(path, it).unwrap()));
    paths
}

/// The first error of any rank. The others take all that they can get.
fn failure<F: FnMut(&[u8]) -> Option<usize>>(job: &Rank, mut chunks: Chunks<'_, F>, words: &str) {
    let error = chunks.find_map(Result::err).inspect(|it| assert_says(it, words));
    assert!(gather(job, u8::from(error.is_some())).contains(&1));
}

#[test]
fn every_byte_of_every_input_comes_once_and_in_order() {
    on_ranks(&[1, 3], |job| {
        let lines =
            |writer, count| Vec::from_iter((0..count).flat_map(|index| record(writer, index)));
        let long = [vec![b'x'; 20_000], lines(1, 9)].concat();
        let texts = [&lines(0, 150)[..], b"", b"no newline", &long, &long[3..], b"\n", b""];
        let (paths, copy) = (make(job, &texts), job.dir.join("copy"));
        let line = |bytes: &[u8]| bytes.iter().position(|&it| it == b'\n').map(|at| at + 1);
        for (size, walks) in [(700, false), (700, true), (1 << 20, false)] {
            for input in both_kinds(&paths) {
                let chunks = match walks {
                    true => input.parsed_chunks(&job.world, size, line),
                    false => input.record_chunks(&job.world, size, line),
                };
                let output = File::create(&job.world, &copy).unwrap();
                for Chunk { index, input, offset, bytes, .. } in chunks.unwrap().map(Result::unwrap)
                {
                    let (before, rest) = texts[input].split_at(offset as usize);
                    assert!(rest.starts_with(&bytes));
                    assert!(bytes.is_empty() || before.last().is_none_or(|&it| it == b'\n'));
                    output.write_in_sequence(index, &bytes).unwrap();
                }
                output.close().unwrap();
                assert!(read_stored(&copy) == texts.concat());
                job.barrier();
            }
        }
        for input in both_kinds(&[]) {
            assert_eq!(input.line_chunks(&job.world, 1).unwrap().count(), 0);
        }
    });
}

/// Yields what it is sent.
struct Pipe(mpsc::Receiver<Vec<u8>>);

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte = self.0.recv().unwrap_or_default();
        (&byte[..]).read(buffer)
    }
}

#[test]
fn an_input_that_another_host_has_rewritten_is_read_anew() {
    on_ranks(&[2], |job| {
        let paths = make(job, &[b"the first text\n"]);
        for (round, input) in both_kinds(&paths).into_iter().enumerate() {
            let text = format!("the {round:5} text\n");
            on_rank_0(job, || drop(fs::read(&paths[0]).unwrap()));
            if job.world.rank() == 1 {
                fs::write(&paths[0], &text).unwrap();
            }
            job.world.barrier();
            let chunks = input.line_chunks(&job.world, 100).unwrap();
            let bytes = Vec::from_iter(chunks.flat_map(|it| it.unwrap().bytes));
            assert!(bytes.is_empty() || bytes == text.as_bytes(), "{}", bytes.escape_ascii());
            assert!(gather(job, bytes.len()).contains(&text.len()));
        }
    });
}

#[test]
fn a_stream_is_handed_out_before_its_end_and_while_rank_0_computes() {
    on_ranks(&[2], |job| {
        let ((sender, receiver), signal) = (mpsc::channel(), job.coherent_dir.join("taken"));
        (0..20_000).for_each(|_| sender.send(b"\n".into()).unwrap());
        let mut pipe = Some(Pipe(receiver));
        let input = Input::streams(["pipe"], move |_| Ok(pipe.take().unwrap()));
        let chunks = input.line_chunks(&job.world, 5000).unwrap();
        if job.rank == 0 {
            drop(chunks);
            stay_out_of_mpi_until(|| signal.exists());
        } else {
            assert!(chunks.take(3).map(|it| it.unwrap().offset).eq([0, 5000, 10_000]));
            fs::write(&signal, "").unwrap();
        }
        // The reader is still stuck in its read.
        job.finalize();
        drop(sender);
    });
}

#[test]
fn bad_input_is_named_with_its_place() {
    on_ranks(&[2], |job| {
        let (world, mut paths) = (&job.world, make(job, &[b"short\n", b"ok\nfar too long\n"]));
        for input in both_kinds(&paths) {
            let chunks = input.line_chunks(world, 100).unwrap().longest_record(6);
            failure(job, chunks, "in-1\": the line or record at byte 3 has more");
        }
        let chunks = Input::files(&paths).line_chunks(world, 100).unwrap();
        on_rank_0(job, || fs::write(&paths[1], "cut").unwrap());
        failure(job, chunks, "in-1\": it no longer has the 16 bytes");

        let broken = |_: &Path| Ok(b"one\n".chain(fs::File::open("/")?));
        failure(
            job,
            Input::streams(["a"], broken).line_chunks(world, 1).unwrap(),
            "\"a\": after 4 bytes: Is a dir",
        );
        let panics =
            |_: &Path| -> io::Result<io::Empty> { std::panic::resume_unwind(Box::new(())) };
        failure(job, Input::streams(["a"], panics).line_chunks(world, 1).unwrap(), "panicked");

        paths.push(job.dir.join("absent"));
        let [files, streams] = both_kinds(&paths);
        assert_says(&same_error(job, files.line_chunks(world, 9), ErrorKind::NotFound), "absent");
        failure(job, streams.line_chunks(world, 9).unwrap(), "absent\": No such file");
        for (paths, size, words) in [
            (&[PathBuf::from("/proc/version")][..], 9, "`Input::streams`"),
            (&paths[..1], 0, "from 1 byte"),
            (&paths[job.rank..=job.rank], 9, "differ"),
        ] {
            let refused = Input::files(paths).line_chunks(world, size);
            assert_says(&same_error(job, refused, ErrorKind::InvalidInput), words);
        }
    });
}

#[test]
fn only_streams_need_threads() {
    Job::new(&[2]).on_one_host().threading(Threading::Funneled).run(|job| {
        let [files, streams] = both_kinds(&make(job, &[b"a\nb\nc\n"]));
        let count = files.line_chunks(&job.world, 2).unwrap().map(Result::unwrap).count();
        assert_eq!(gather(job, count).iter().sum::<usize>(), 3);
        let refused = streams.line_chunks(&job.world, 2);
        assert_says(&same_error(job, refused, ErrorKind::Unsupported), "Threading::Multiple");
    });
}
