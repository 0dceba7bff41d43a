//! No value of a tunable changes what is written.

use std::io::SeekFrom;

use sharedfp::{BatchWriter, Buffering, File, OrderedWriter, View};
use sharedfp_testkit::Job;

use crate::support::*;

const LENS: [usize; 6] = [1, 60, 900, 4096, 9000, 70_000];

/// Each row of the manual's table at one end of its range. The longest times would only make this slow.
fn all_at(end: usize) -> String {
    let (_, table) = include_str!("../../docs/tuning.md").split_once("| Name |").unwrap();
    let rows = table.lines().filter(|line| line.starts_with("| `"));
    let setting = |row: &str| {
        let cells = Vec::from_iter(row.split('|').map(|cell| cell.trim_matches([' ', '`'])));
        let value = cells[3].split(" to ").nth(end).unwrap();
        (end == 0 || !value.ends_with('s')).then(|| format!("{}={value}", cells[1]))
    };
    Vec::from_iter(rows.filter_map(setting)).join(",")
}

fn write_in_every_way(end: usize, shown: &str) {
    Job::new(&[4]).variable("SHAREDFP_TUNE", &all_at(end)).run(|job| {
        let piece = |rank: usize, len| vec![(rank + len % 200) as u8; len];
        let step = |len| (0..job.size).flat_map(move |rank| piece(rank, len));
        let steps = Vec::from_iter(LENS.repeat(4).into_iter().flat_map(step));
        for buffering in [Buffering::None, Buffering::Node] {
            let (path, mut options) = (job.dir.join("f"), File::options());
            options.read(true).write(true).create(true).truncate(true).buffering(buffering);
            let mut file = options.open(&job.world, &path).unwrap();
            assert!(sharedfp::tunables().any(|it| it.to_string() == shown));
            let pieces = Vec::from_iter(LENS.repeat(4).into_iter().map(|len| piece(job.rank, len)));
            pieces.iter().for_each(|piece| _ = file.write_ordered(piece).unwrap());
            let mut writer = OrderedWriter::new(&mut file);
            pieces.iter().for_each(|piece| writer.append(piece).unwrap());
            writer.finish().unwrap();

            let (start, size) = (2 * steps.len() as u64, job.size as u64);
            (0..200).for_each(|index| _ = file.write_shared(&record(job.rank, index)).unwrap());
            let mut batch = BatchWriter::new(&file);
            (200..400).for_each(|index| batch.append(&record(job.rank, index)).unwrap());
            batch.finish().unwrap();
            let end = file.seek_shared(SeekFrom::Current(0)).unwrap();

            let ids = Vec::from_iter((job.rank as u64..8000).step_by(job.size));
            file.write_indexed_all(end, &ids, &ids).unwrap();
            file.set_view(View::strided(end + 8 * (8000 + ids[0]), 8, 8 * size).unwrap()).unwrap();
            file.write_at_all(0, &ids).unwrap();
            let mut back = vec![0; ids.len()];
            file.read_at_all(0, &mut back).unwrap();
            assert_eq!(back, ids);
            file.close().unwrap();

            let content = read_stored(&path);
            assert!(content[..start as usize] == steps.repeat(2));
            assert_records(&content[start as usize..end as usize], job.size, 400);
            let words = Vec::from_iter((0..8000).flat_map(u64::to_ne_bytes));
            assert!(content[end as usize..] == words.repeat(2));
            job.barrier();
        }
    });
}

#[test]
fn all_at_their_least() {
    write_in_every_way(0, "chunk=4KiB");
}

#[test]
fn all_at_their_most() {
    write_in_every_way(1, "chunk=16MiB");
}
