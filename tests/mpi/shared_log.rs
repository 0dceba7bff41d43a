//! A log among other jobs and programs, and headers. A communicator of some ranks is as another job.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, thread};

use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::Communicator;
use sharedfp::{Buffering, File, LogSink, OpenOptions};
use sharedfp_testkit::{cluster, on_ranks, stored};

use crate::parts::on_rank_0;
use crate::support::*;
use crate::ways::Way;

const HEADER: &[u8] = b"writer index padding\n";

fn appending() -> OpenOptions {
    File::options().append(true).create(true).header(HEADER).clone()
}

#[track_caller]
fn body(content: &[u8]) -> &[u8] {
    let start = &content[..content.len().min(80)];
    assert!(start.starts_with(HEADER), "the header is not first in: {}", start.escape_ascii());
    &content[HEADER.len()..]
}

/// Runs `work` while a thread reads the server's file as `tail -f` does, and gives what that has read.
fn follow(path: &Path, work: impl FnOnce()) -> Vec<u8> {
    let is_over = AtomicBool::new(false);
    let tail = || {
        let mut seen = Vec::new();
        loop {
            let is_last = is_over.load(Relaxed);
            let content = fs::read(stored(path)).unwrap_or_default();
            seen.extend(content.iter().skip(seen.len()));
            if is_last {
                return seen;
            }
            thread::sleep(Duration::from_micros(200));
        }
    };
    thread::scope(|scope| {
        let tail = scope.spawn(tail);
        work();
        is_over.store(true, Relaxed);
        tail.join().unwrap()
    })
}

#[test]
fn jobs_that_race_share_one_header_and_a_reader_misses_no_line() {
    const LINES: usize = 150;
    on_ranks(&[4], |job| {
        for jobs in if hosts_share_locks() { &[1, 2, 4, 4][..] } else { &[1] }.iter().enumerate() {
            let path = job.dir.join(format!("log-{}", jobs.0));
            let own =
                job.world.split_by_color(Color::with_value(job.world.rank() % jobs.1)).unwrap();
            let seen = follow(&path, || {
                let mut sink = LogSink::new(appending().open(&own, &path).unwrap());
                for index in 0..LINES {
                    sink.write_all(&record(job.rank, index)).unwrap();
                    match index % 10 {
                        0 => sink.flush().unwrap(),
                        _ => thread::sleep(Duration::from_millis(1)),
                    }
                }
                sink.close().unwrap();
                job.barrier();
            });
            assert_records(body(&seen), job.size, LINES);
            assert_eq!(seen, read_stored(&path));
        }
        assert!(listing(&job.dir).iter().all(|it| it.to_str().unwrap().contains("/log-")));
    });
}

#[test]
fn logging_goes_on_when_the_file_is_emptied_renamed_or_removed() {
    on_ranks(&[2, 4], |job| {
        let (path, old) = (job.dir.join("log"), job.dir.join("log.1"));
        let sink = LogSink::new(appending().open(&job.world, &path).unwrap());
        let log = |count| {
            (0..count).for_each(|index| (&sink).write_all(&record(job.rank, index)).unwrap());
            assert_eq!(sink.sync_point().unwrap(), read_stored(&path).len() as u64);
            assert_records(body(&read_stored(&path)), job.size, count);
            job.barrier();
        };
        log(30);
        on_rank_0(job, || drop(fs::File::create(&path).unwrap()));
        log(20);
        for (count, is_kept) in [(10, true), (5, false)] {
            on_rank_0(job, || {
                if is_kept { fs::rename(&path, &old) } else { fs::remove_file(&path) }.unwrap()
            });
            // A name is looked up once a second.
            thread::sleep(Duration::from_millis(1100));
            log(count);
        }
        sink.close().unwrap();
        assert_records(body(&read_stored(old)), job.size, 20);
    });
}

#[test]
fn a_killed_jobs_last_line_is_ended() {
    on_ranks(&[2], |job| {
        let path = job.dir.join("log");
        on_rank_0(job, || fs::write(&path, "torn").unwrap());
        let file = appending().open(&job.world, &path).unwrap();
        // Rank 0 writes while rank 1 may still use the pointer.
        if job.rank == 1 {
            job.barrier();
        }
        let mut sink = LogSink::new(file);
        sink.write_all(&record(job.rank, 0)).and_then(|()| sink.flush()).unwrap();
        if job.rank == 0 {
            job.barrier();
        }
        job.barrier();
        on_rank_0(job, || {
            fs::File::options().append(true).open(&path).unwrap().write_all(b"torn").unwrap()
        });
        thread::sleep(Duration::from_millis(10));
        sink.write_all(&record(job.rank, 1)).unwrap();
        sink.close().unwrap();
        let content = String::from_utf8(read_stored(&path)).unwrap();
        assert_eq!(content.matches("torn\n").count(), 2);
        assert_records(content.replace("torn\n", "").as_bytes(), job.size, 2);
    });
}

#[test]
fn beside_a_log_an_opening_can_only_be_another() {
    on_ranks(&[2], |job| {
        let (path, alone) = (job.dir.join("log"), SimpleCommunicator::self_comm());
        let mut first =
            (job.rank == 0).then(|| LogSink::new(appending().open(&alone, &path).unwrap()));
        job.barrier();
        if job.rank == 1 && hosts_share_locks() {
            let (emptied, cut) =
                (File::create(&alone, &path), appending().resume_at(&alone, &path, 0));
            let file = appending().open(&alone, &path).unwrap();
            for error in
                [emptied.unwrap_err(), cut.unwrap_err(), file.write_shared(b"x").unwrap_err()]
            {
                assert_eq!(error.kind(), ErrorKind::ResourceBusy, "{error}");
            }
        }
        job.barrier();
        first.iter_mut().for_each(|sink| sink.write_all(&record(0, 0)).unwrap());
        first.map(LogSink::close).transpose().unwrap();
        job.barrier();
        assert_records(body(&read_stored(&path)), 1, 1);
    });
}

#[test]
fn others_get_in_though_rank_0_has_left_before_the_last_sink_is_made() {
    on_ranks(&[2], |job| {
        let (path, alone) = (job.dir.join("log"), SimpleCommunicator::self_comm());
        let file = appending().open(&job.world, &path).unwrap();
        if job.rank == 0 {
            LogSink::new(file).write_all(&record(0, 0)).unwrap();
            job.barrier();
        } else {
            job.barrier();
            let (own, mut other) =
                (LogSink::new(file), LogSink::new(appending().open(&alone, &path).unwrap()));
            other.write_all(&record(1, 0)).unwrap();
            other.close().and(own.close()).unwrap();
            assert_records(body(&read_stored(&path)), 2, 1);
        }
    });
}

#[test]
fn a_header_survives_emptying_at_any_moment() {
    on_ranks(&[2], |job| {
        let path = job.dir.join("log");
        if job.rank == 1 {
            let mut sink =
                LogSink::new(appending().open(&SimpleCommunicator::self_comm(), &path).unwrap());
            job.barrier();
            while !job.coherent_dir.join("done").exists() {
                sink.write_all(&record(0, 0)).and_then(|()| sink.flush()).unwrap();
            }
            return sink.close().unwrap();
        }
        job.barrier();
        for _ in 0..if cluster::is_running() { 20 } else { 500 } {
            fs::File::create(&path).unwrap();
            // The first write may be taken back.
            stay_out_of_mpi_until(|| read_stored(&path).ends_with(&record(0, 0).repeat(3)));
            body(&read_stored(&path));
        }
        fs::write(job.coherent_dir.join("done"), "").unwrap();
    });
}

#[test]
fn a_header_comes_once_and_first_in_every_kind_of_file() {
    on_ranks(&[3], |job| {
        for (number, way) in Way::all(100).enumerate() {
            let path = job.dir.join(number.to_string());
            let mut options = way.options().header(HEADER).clone();
            for index in 0..2 {
                let file = options.open(&job.world, &path).unwrap();
                file.write_shared(&record(job.rank, index)).unwrap();
                file.close().unwrap();
                options.truncate(false).append(true);
            }
            assert_records(body(&way.content(&stored(path))), job.size, 2);
        }
        let overwriting = appending().append(false).write(true).open(&job.world, job.dir.join("0"));
        assert_says(&same_error(job, overwriting, ErrorKind::InvalidInput), "`header`");
    });
}

#[test]
fn csv_and_json_stay_whole() {
    const ROWS: usize = 2000;
    on_ranks(&[4], |job| {
        let row = |rank: usize, index: usize| {
            (rank, index, "a \"b\", c".repeat(index % 9 + index % 100 / 99 * 2000))
        };
        let [table, objects] = ["csv", "jsonl"].map(|name| job.dir.join(name));
        let options = File::options().append(true).create(true).buffering(Buffering::Node).clone();
        let sinks =
            [&table, &objects].map(|it| LogSink::new(options.open(&job.world, it).unwrap()));
        let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(&sinks[0]);
        for index in 0..ROWS {
            csv.serialize(row(job.rank, index)).unwrap();
            serde_json::to_writer(&sinks[1], &row(job.rank, index)).unwrap();
            writeln!(&sinks[1]).unwrap();
        }
        drop(csv);
        sinks.into_iter().try_for_each(LogSink::close).unwrap();
        let mut table =
            csv::ReaderBuilder::new().has_headers(false).from_path(stored(table)).unwrap();
        let objects = String::from_utf8(read_stored(objects)).unwrap();
        let from_csv = Vec::from_iter(table.deserialize().map(Result::unwrap));
        let from_json = Vec::from_iter(objects.lines().map(|it| serde_json::from_str(it).unwrap()));
        for mut rows in [from_csv, from_json] {
            rows.sort_by_key(|row: &(usize, usize, String)| row.0);
            assert!(rows.into_iter().eq((0..job.size * ROWS).map(|it| row(it / ROWS, it % ROWS))));
        }
    });
}
