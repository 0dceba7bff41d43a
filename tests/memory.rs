//! Memory follows use. A collective call's follows from a rank's own data, and not from the job's. What
//! the MPI library takes inside its own calls is not counted.

use std::fs;
use std::os::unix::fs::FileExt;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;
use sharedfp::{Buffering, File, View};
use sharedfp_testkit::{Rank, on_ranks};

const BUFFER: usize = 32 << 10;
/// What `write_indexed_all` allows a rank with no data, and a little for small lists and counts.
const FIXED: usize = 2 * BUFFER + (8 << 10);
/// Of a rank that has items. Their bytes are several times the fixed part.
const COUNT: u64 = 24_000;

/// The most that this thread has allocated at once during `call`.
fn peak(call: impl FnOnce()) -> usize {
    allocation_counter::measure(call).bytes_max as usize
}

fn open(job: &Rank, aggregators: usize) -> File {
    let mut options = File::options();
    options.read(true).write(true).create(true).collective_buffer(BUFFER).aggregators(aggregators);
    options.open(&job.world, job.dir.join("items")).unwrap()
}

/// This rank's share of all ids below a count, if the ranks after the first deal them out. Rank 0 is an
/// aggregator with no data.
fn dealt(job: &Rank) -> Vec<u64> {
    let (rank, holders) = (job.rank as u64, job.size as u64 - 1);
    (0..if rank == 0 { 0 } else { COUNT }).map(|at| at * holders + rank - 1).collect()
}

#[test]
fn indexed_calls_take_a_word_for_each_own_item() {
    on_ranks(&[2, 5], |job| {
        let mut spread = dealt(job);
        fastrand::Rng::with_seed(1).shuffle(&mut spread);
        let mut skewed = spread.clone();
        skewed.extend((job.rank == 1).then_some(1 << 40));
        let together = spread.iter().zip(0..).map(|(_, at)| (job.rank as u64 - 1) * COUNT + at);
        let together: Vec<_> = together.collect();
        for (ids, aggregators) in [(&spread, 1), (&together, job.size), (&skewed, 2)] {
            let mut file = open(job, aggregators);
            let bound = size_of_val(&ids[..]) * 17 / 16 + FIXED;
            let written = peak(|| file.write_indexed_all(0, ids, ids).unwrap());
            assert!((size_of_val(&ids[..])..=bound).contains(&written), "{written} of {bound}");

            // Then all ranks ask one aggregator for one item, again and again.
            for wanted in [ids, &vec![5; ids.len()]] {
                let mut back = vec![0u64; wanted.len()];
                let read = peak(|| file.read_indexed_all(0, wanted, &mut back).unwrap());
                assert!(read <= bound, "{read} of {bound}");
                assert!(back == *wanted);
            }
        }
    });
}

#[test]
fn a_long_list_of_blocks_stays_with_its_rank() {
    on_ranks(&[3, 5], |job| {
        let (ids, mut file) = (dealt(job), open(job, 2));
        let blocks: Vec<_> = ids.iter().map(|id| (8 * id, 8)).collect();
        let (view, mut back) = (View::blocks(0, &blocks, 1 << 30).unwrap(), vec![0; ids.len()]);
        let most = peak(|| {
            file.set_view(view).unwrap();
            file.write_at_all(0, &ids).unwrap();
            file.read_at_all(0, &mut back).unwrap();
        });
        assert!(most <= FIXED, "{most}");
        assert!(back == ids);
    });
}

/// Whether a mapping's second word is our mark. UCX attaches a peer's segment at the first long message.
fn is_ours(mapping: &str) -> bool {
    let start = u64::from_str_radix(mapping.split('-').next().unwrap(), 16).unwrap();
    let mut word = [0; 8];
    fs::File::open("/proc/self/mem").unwrap().read_exact_at(&mut word, start + 8).unwrap();
    word == *b"sharedfp"
}

/// The KiB of our segments in this process, and of those that a core dump would hold. `mlockall` fills
/// all that is mapped, and strict overcommit charges it.
fn mapped_and_dumped() -> [usize; 2] {
    let (mut sums, mut is_segment, mut size) = ([0; 2], false, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        match words[0] {
            "Size:" => size = words[1].parse().unwrap(),
            "VmFlags:" if is_segment => {
                sums[0] += size;
                sums[1] += if words.contains(&"dd") { 0 } else { size };
            }
            key if key.ends_with(':') => {}
            _ => is_segment = line.contains("/dev/zero") || line.contains("/SYSV") && is_ours(line),
        }
    }
    sums
}

#[test]
fn an_open_file_maps_a_few_mib_and_keeps_them_out_of_a_core() {
    on_ranks(&[2, 4], |job| {
        let mut open = Vec::new();
        for buffering in [Buffering::None, Buffering::Node] {
            for comm in [job.world.duplicate(), SimpleCommunicator::self_comm().duplicate()] {
                let owner = if comm.size() == 1 { job.rank } else { 0 };
                let path = job.dir.join(format!("{}-{owner}", open.len()));
                let (before, mut options) = (mapped_and_dumped(), File::options());
                options.read(true).write(true).create(true).buffering(buffering);
                let mut file = options.open(&comm, path).unwrap();
                file.write_ordered(b"first").unwrap();
                let ranks = comm.size().try_into().unwrap();
                file.set_view(View::strided(file.rank() as u64, 1, ranks).unwrap()).unwrap();
                file.write_at_all(0, &[7u8; 1 << 16]).unwrap();
                let [mapped, dumped] = mapped_and_dumped();
                assert!((1..12 << 10).contains(&(mapped - before[0])), "{mapped} after {before:?}");
                assert_eq!(dumped, before[1]);
                open.push((file, comm));
            }
        }
    });
}
