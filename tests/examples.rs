//! Runs the examples as real jobs, and compares the files that they leave. Under
//! `scripts/cluster` those are on its file system, and are compared as the server has them.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use sharedfp_testkit::cluster::shared_dir;
use sharedfp_testkit::{Finished, Launch, build, stored};

static EXAMPLES: LazyLock<PathBuf> = LazyLock::new(|| {
    build::with_cargo(env!("CARGO_TARGET_TMPDIR"), &["--examples"]).join("examples")
});

/// One rank runs with no launcher.
fn run(example: &str, ranks: usize, arguments: &[&dyn AsRef<OsStr>]) -> Finished {
    let launch = if ranks == 1 { Launch::alone() } else { Launch::ranks(ranks) };
    launch.run(EXAMPLES.join(example), arguments)
}

fn read_stored(path: impl AsRef<Path>) -> Vec<u8> {
    fs::read(stored(path)).unwrap()
}

#[track_caller]
fn assert_succeeded(job: &Finished) {
    assert!(job.success, "{job}");
}

#[track_caller]
fn assert_refused(job: &Finished, message: &str) {
    assert!(!job.success && job.output.contains(message), "expected {message:?}:\n{job}");
    assert!(!job.output.contains("panicked"), "{job}");
}

#[test]
fn the_readmes_first_program_works_as_typed() {
    let (_, program) = include_str!("../examples/hello.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../README.md").contains(&format!("```rust,no_run\n{program}```")));
    let (dir, hello) = (shared_dir(), EXAMPLES.join("hello"));
    assert_succeeded(&Launch::ranks(4).run("env", [Path::new("-C"), dir.path(), &hello]));
    let ordered: String = (0..4).map(|rank| format!("rank {rank} is up\n")).collect();
    let expected = ordered + &"any rank, any time\n".repeat(4);
    assert_eq!(read_stored(dir.path().join("run.log")), expected.as_bytes());
}

mod log {
    use super::*;

    #[test]
    fn appends_every_line_of_every_thread_once() {
        let dir = shared_dir();
        let path = dir.path().join("run.log");
        let mut earlier = String::new();
        for ranks in [1, 2, 4] {
            assert_succeeded(&run("log", ranks, &[&path, &"--steps=300"]));
            let text = fs::read_to_string(stored(&path)).unwrap();
            let lines: Vec<_> =
                text.strip_prefix(&earlier).unwrap().split_inclusive('\n').collect();
            assert_eq!(lines.len(), ranks * 302);
            for rank in 0..ranks {
                let prefix = format!("rank {rank} ");
                let mut own: Vec<_> =
                    lines.iter().filter_map(|it| it.strip_prefix(&prefix)).collect();
                assert_eq!(own.remove(0), format!("of {ranks} started\n"));
                assert_eq!(own.pop(), Some("finished\n"));
                let mut steps: Vec<_> = (0..300).map(|step| format!("did step {step}\n")).collect();
                own.sort_unstable();
                steps.sort_unstable();
                assert_eq!(own, steps);
            }
            earlier = text;
        }
    }

    #[test]
    fn reports_a_full_disk() {
        assert_refused(&run("log", 2, &[&"/dev/full"]), "No space left");
    }
}

mod checkpoint {
    use super::*;

    const HEADER_LEN: usize = 32;

    #[test]
    fn holds_the_cells_in_order() {
        let dir = shared_dir();
        let path = dir.path().join("state");
        assert_succeeded(&run("checkpoint", 3, &[&path, &"--new=1001", &"--steps=0"]));
        let cells: Vec<u8> = (0..1001).flat_map(u64::to_ne_bytes).collect();
        assert_eq!(read_stored(path)[HEADER_LEN..], cells);
    }

    #[test]
    fn restarts_on_other_ranks_as_if_never_stopped() {
        // Two cells leave some ranks with none.
        for new in ["--new=2", "--new=10007"] {
            let dir = shared_dir();
            let [straight, restarted] = ["straight", "restarted"].map(|name| dir.path().join(name));
            assert_succeeded(&run("checkpoint", 1, &[&straight, &new, &"--steps=9"]));
            assert_succeeded(&run("checkpoint", 4, &[&restarted, &new, &"--steps=3"]));
            for ranks in [2, 3] {
                assert_succeeded(&run(
                    "checkpoint",
                    ranks,
                    &[&restarted, &"--steps=3", &"--every=1"],
                ));
            }
            assert_eq!(read_stored(restarted), read_stored(straight));
        }
    }

    #[test]
    fn refuses_a_damaged_file_and_leaves_it_alone() {
        let dir = shared_dir();
        let path = dir.path().join("state");
        assert_succeeded(&run("checkpoint", 1, &[&path, &"--new=100"]));
        let whole = read_stored(&path);
        let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 0x80], &whole[at + 1..]].concat();
        let mut reordered = whole.clone();
        reordered[HEADER_LEN..].rotate_left(8);

        for (damaged, message) in [
            (Vec::new(), "not a checkpoint"),
            (whole[..whole.len() - 1].to_vec(), "has 831 bytes, not 832"),
            (flipped(8), "checksum"),
            (flipped(23), "has 832 bytes, not"),
            (flipped(whole.len() - 1), "checksum"),
            (reordered, "checksum"),
        ] {
            fs::write(&path, &damaged).unwrap();
            assert_refused(&run("checkpoint", 2, &[&path]), message);
            assert_eq!(read_stored(&path), damaged);
        }
    }

    #[test]
    fn does_not_replace_a_folder() {
        let dir = shared_dir();
        assert_refused(&run("checkpoint", 3, &[&dir.path(), &"--new=9"]), "Is a directory");
    }
}

mod grid {
    use super::*;

    /// Runs `script` in `dir`. A distribution's NumPy is for its own Python, which need not be the
    /// first on the path; scripts/setup looks in the same places.
    #[track_caller]
    fn numpy(dir: &Path, script: &str) {
        let has_numpy = |python: &&str| {
            let import = Command::new(python).args(["-c", "import numpy"]).output();
            import.is_ok_and(|import| import.status.success())
        };
        let python = ["python3", "/usr/bin/python3"].into_iter().find(has_numpy);
        let mut python = Command::new(python.expect("no NumPy; run `scripts/setup tests`"));
        let script = format!("import numpy as np\n{script}");
        let ran = python.current_dir(dir).args(["-c", &script]).output().unwrap();
        assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    }

    #[test]
    fn restarts_on_other_ranks_and_agrees_with_numpy() {
        let dir = shared_dir();
        let [straight, restarted] = ["straight.npy", "restarted.npy"].map(|n| dir.path().join(n));
        assert_succeeded(&run("grid", 1, &[&straight, &"--new", &"37", &"53", &"--steps=6"]));
        numpy(dir.path(), "np.save('restarted.npy', np.arange(37.0 * 53).reshape(37, 53))");
        for ranks in [4, 3] {
            assert_succeeded(&run("grid", ranks, &[&restarted, &"--steps=3"]));
        }
        assert!(read_stored(restarted) == read_stored(straight));
        numpy(
            &stored(&dir),
            "a = np.arange(37.0 * 53).reshape(37, 53)\n\
             for _ in range(6): a = (sum(np.roll(a, d, x) for x in (0, 1) for d in (1, -1)) + a) / 5\n\
             np.testing.assert_array_equal(np.load('restarted.npy'), a)",
        );
    }

    #[test]
    fn refuses_other_arrays_and_damaged_files_and_leaves_them_alone() {
        let dir = shared_dir();
        numpy(
            dir.path(),
            "a = np.ones((3, 4))\n\
             np.savez('zip', a); np.save('single', a.astype('<f4')); np.save('fortran', a.T)\n\
             np.save('flat', a.ravel()); np.save('whole', a)\n\
             whole = open('whole.npy', 'rb').read()\n\
             for len in (40, 223): open(f'cut{len}.npy', 'wb').write(whole[:len])",
        );
        for (name, message) in [
            ("zip.npz", "not a .npy file"),
            ("single.npy", "its dtype is \"<f4\""),
            ("fortran.npy", "Fortran order"),
            ("flat.npy", "not 2-D"),
            ("cut40.npy", "header is damaged"),
            ("cut223.npy", "has 223 bytes, not 224"),
        ] {
            let path = dir.path().join(name);
            let before = read_stored(&path);
            assert_refused(&run("grid", 1, &[&path]), message);
            assert_eq!(read_stored(&path), before);
        }
    }
}

mod search {
    use super::*;

    /// Returns how many lines matched.
    #[track_caller]
    fn compare_with_grep(ranks: usize, chunk: usize, pattern: &[u8], input: &Path) -> usize {
        let mut grep = Command::new("grep");
        grep.env("LC_ALL", "C").arg("-aFe").arg(OsStr::from_bytes(pattern)).arg(input);
        let grep = grep.output().unwrap();
        assert!(matches!(grep.status.code(), Some(0 | 1)), "{grep:?}");

        let dir = shared_dir();
        let output = dir.path().join("matches");
        fs::write(&output, "from an earlier search\n").unwrap();
        let option = [b"--pattern=", pattern].concat();
        let option = OsStr::from_bytes(&option);
        let job = run("search", ranks, &[&option, &input, &output, &format!("--chunk={chunk}")]);
        assert_succeeded(&job);
        assert!(read_stored(output) == grep.stdout, "{option:?} differs");
        let lines = memchr::memchr_iter(b'\n', &grep.stdout).count();
        let bytes = read_stored(input).len();
        let summary = format!("\n{lines} matching lines in {bytes} bytes\n");
        assert!(job.output.contains(&summary) && job.output.contains("MB/s"), "{job}");
        lines
    }

    #[track_caller]
    fn count_matches(ranks: usize, chunk: usize, pattern: &[u8], text: &[u8]) -> usize {
        let dir = shared_dir();
        let input = dir.path().join("text");
        fs::write(&input, text).unwrap();
        compare_with_grep(ranks, chunk, pattern, &input)
    }

    #[test]
    fn equals_grep_on_prose() {
        let license = include_bytes!("../LICENSE-APACHE");
        for (ranks, chunk) in [(1, 1 << 20), (2, 1), (4, 300)] {
            assert!(count_matches(ranks, chunk, b"License", license) > 10);
        }
    }

    #[test]
    fn equals_grep_on_odd_patterns_and_bytes() {
        let text = b"one\r\n\ntwo: one one\r\ncaf\xe9 \0\xff\n-n $x.*\n\r\nlast one";
        for (pattern, lines) in [
            (&b"one"[..], 3),
            (b"", 7),
            (b"one\ntwo\n.*", 4),
            (b"absent\n", 7),
            (b"absent", 0),
            (b"\r", 3),
            (b"\xe9", 1),
            (b"-n $x", 1),
            (b":", 1),
        ] {
            assert_eq!(count_matches(2, 5, pattern, text), lines);
        }
    }

    #[test]
    fn equals_grep_on_very_long_lines() {
        let filler = "x".repeat(3 << 20);
        let text = format!("{filler}hit\n{filler}\nhit\nhit{filler}");
        assert_eq!(count_matches(3, 4096, b"hit", text.as_bytes()), 3);
    }

    #[test]
    fn finds_no_line_in_an_empty_file() {
        assert_eq!(count_matches(2, 1, b"", b""), 0);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn reads_a_file_whose_length_is_given_as_0() {
        let input = Path::new("/proc/filesystems");
        assert_eq!(fs::metadata(input).unwrap().len(), 0);
        for chunk in [16, 1 << 20] {
            assert!(compare_with_grep(2, chunk, b"proc", input) > 0);
        }
    }

    #[test]
    fn refuses_bad_paths_and_destroys_nothing() {
        let dir = shared_dir();
        let [text, link, missing] = ["text", "link", "missing"].map(|name| dir.path().join(name));
        fs::write(&text, "keep\n").unwrap();
        fs::hard_link(&text, &link).unwrap();
        for (input, message) in [
            (&*text, "is the input"),
            (&link, "is the input"),
            (&missing, "No such file"),
            (Path::new("/dev/zero"), "not a regular file"),
        ] {
            assert_refused(&run("search", 2, &[&"--pattern=keep", &input, &text]), message);
            assert_eq!(read_stored(&text), b"keep\n");
        }
    }

    #[test]
    fn a_failed_write_on_one_rank_ends_the_job() {
        let input = tempfile::NamedTempFile::new().unwrap();
        fs::write(&input, "only one rank gets this line\n").unwrap();
        let job = run("search", 3, &[&"--pattern=line", &input.path(), &"/dev/full"]);
        assert_refused(&job, "No space left");
    }
}

mod fasta {
    use super::*;

    fn output_of(command: &str, arguments: &[&str], path: &Path) -> Vec<u8> {
        let ran = Command::new(command).args(arguments).arg(stored(path)).output();
        let ran = ran.expect("a tool is missing; run `scripts/setup tests`");
        assert!(ran.status.success(), "{ran:?}");
        ran.stdout
    }

    /// Reads whose qualities often start with `@` or `+`, in lines of this `width`.
    fn reads(count: usize, width: usize) -> String {
        let mut random = fastrand::Rng::with_seed(1);
        let read = |index| {
            let len = random.usize(..300);
            let [bases, qualities] = ["ACGT", "@+I5"].map(|letters| {
                let letters =
                    Vec::from_iter((0..len).map(|_| letters.as_bytes()[random.usize(..4)]));
                Vec::from_iter(letters.chunks(width).map(String::from_utf8_lossy)).join("\n")
            });
            format!("@read.{index} length={len}\n{bases}\n+\n{qualities}\n")
        };
        (0..count).map(read).collect()
    }

    #[test]
    fn equals_seqtk() {
        let (dir, crlf) = (shared_dir(), reads(30, 300).replace('\n', "\r\n"));
        let texts =
            [&*reads(500, 300), crlf.trim_end(), "", &format!("\u{feff}{}\n", reads(99, 60))];
        let [plain, crlf, empty, wrapped, zipped, output] =
            ["0", "1", "2", "3", "4", "out.gz"].map(|name| dir.path().join(name));
        for (path, text) in [&plain, &crlf, &empty, &wrapped].into_iter().zip(texts) {
            fs::write(path, text).unwrap();
        }
        fs::write(&zipped, output_of("gzip", &["-c"], &wrapped)).unwrap();
        for (ranks, chunk, inputs) in [
            (4, "--chunk=5000", &[&crlf, &empty, &wrapped, &plain][..]),
            (2, "--chunk=90", &[&crlf, &zipped, &empty, &zipped]),
            (1, "--chunk=1", &[&empty]),
        ] {
            let arguments =
                inputs.iter().map(|it| it as _).chain([&"-o" as _, &output as _, &chunk as _]);
            assert_succeeded(&run("fasta", ranks, &Vec::from_iter(arguments)));
            let expected = inputs.iter().flat_map(|it| output_of("seqtk", &["seq", "-A"], it));
            assert!(expected.eq(output_of("gzip", &["-dc"], &output)), "{inputs:?}");
        }
    }

    #[test]
    fn names_the_damage_and_keeps_the_old_output() {
        let dir = shared_dir();
        let [input, output] = ["in.fastq", "out.gz"].map(|name| dir.path().join(name));
        fs::write(&input, reads(20, 60) + "@cut\nACGT\n+\nII").unwrap();
        fs::write(&output, "an earlier result").unwrap();
        let job = run("fasta", 2, &[&input, &"-o", &output, &"--chunk=500"]);
        assert_refused(&job, &format!("in.fastq: the read at byte {} is not", reads(20, 60).len()));

        let zipped = output_of("gzip", &["-c"], &input);
        fs::write(&input, &zipped[..zipped.len() / 2]).unwrap();
        assert_refused(&run("fasta", 2, &[&input, &"-o", &output]), "in.fastq\": after ");
        assert_eq!(read_stored(output), b"an earlier result");
    }
}

#[test]
fn the_work_queue_counts_each_solution_once() {
    for (ranks, width, expected) in [(4, "9", "352 solutions\n"), (3, "1", "1 solutions\n")] {
        let job = run("queue", ranks, &[&width]);
        assert!(job.success && job.output.starts_with(expected), "{job}");
    }
}

mod index {
    use std::collections::HashMap;

    use super::*;

    /// Replays the records in the file's order, which must give the index that the file has.
    fn keys_of(bytes: &[u8], buckets: u64) -> Vec<u64> {
        let word = |at: usize| u64::from_ne_bytes(bytes[at..at + 8].try_into().unwrap());
        assert_eq!((&bytes[..8], word(8)), (&b"INDEX v1"[..], buckets));
        let (mut index, mut keys) = (HashMap::new(), Vec::new());
        let mut at = 16 + 16 * buckets as usize;
        while at < bytes.len() {
            let (next, key, len) = (word(at), word(at + 8), word(at + 16) as usize);
            let value = format!("{key};").repeat(key as usize % 7);
            assert_eq!(&bytes[at + 24..][..len], value.as_bytes());
            let bucket = (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % buckets;
            let (head, count) = index.entry(bucket).or_insert((0, 0));
            assert_eq!(next, *head, "the record at {at}");
            (*head, *count) = (at as u64, *count + 1);
            keys.push(key);
            at += 24 + len;
        }
        for bucket in 0..buckets {
            let at = 16 + 16 * bucket as usize;
            assert_eq!((word(at), word(at + 8)), index.remove(&bucket).unwrap_or_default());
        }
        keys
    }

    #[test]
    fn chains_every_record_once_in_its_bucket() {
        let dir = shared_dir();
        let path = dir.path().join("store");
        for (ranks, records, buckets) in [(4, 501, 13), (2, 2000, 1), (1, 10, 64), (3, 0, 2)] {
            let sizes = [format!("--records={records}"), format!("--buckets={buckets}")];
            let job = run("index", ranks, &[&path, &sizes[0], &sizes[1]]);
            assert_succeeded(&job);
            let total = ranks as u64 * records;
            assert!(job.output.contains(&format!("verified {total} records")), "{job}");
            let mut keys = keys_of(&read_stored(&path), buckets);
            keys.sort_unstable();
            assert_eq!(keys, Vec::from_iter(0..total));
        }
    }

    #[test]
    fn reports_a_missing_folder() {
        let dir = shared_dir();
        assert_refused(&run("index", 2, &[&dir.path().join("missing/store")]), "No such file");
    }
}
