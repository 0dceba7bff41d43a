//! Making, finding, replacing and removing a set, and what people do to one between jobs.

use std::fmt::Debug;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sharedfp::{Concentrators, File, Subfiling};
use sharedfp_testkit::{Rank, on_ranks};

use super::parts::*;
use crate::support::*;

#[test]
fn a_set_is_found_again_or_the_error_names_the_file() {
    let cases: [fn(&Scene<'_>); 13] = [
        the_config_is_hdf5s_and_may_be_edited,
        a_copy_is_a_set_of_its_own,
        a_copy_without_its_subfiles_only_reads_the_originals,
        a_set_moves_with_its_folder,
        a_renamed_stub_keeps_its_data,
        moved_subfiles_are_found_by_their_folder,
        a_stub_is_no_plain_file,
        a_filled_stub_never_reads_as_its_old_set,
        damage_is_named,
        contradictions_are_named,
        truncation_leaves_no_old_part,
        a_failed_open_changes_nothing,
        deleting_leaves_nothing,
    ];
    on_ranks(&[2], |job| {
        for is_served in [false, true] {
            for (index, case) in cases.iter().enumerate() {
                let dir = job.dir.join(format!("{index}-{is_served}/a run"));
                on_rank_0(job, || fs::create_dir_all(&dir).unwrap());
                let scene = Scene { job, is_served, stub: dir.join("f"), dir };
                scene.make(&scene.stub, striped(3), &old());
                case(&scene);
            }
        }
    });
}

fn old() -> Vec<u8> {
    pattern(100)
}

/// A folder that starts with one set of three subfiles, which holds [`old`].
struct Scene<'j> {
    job: &'j Rank,
    is_served: bool,
    dir: PathBuf,
    stub: PathBuf,
}

impl Scene<'_> {
    fn way(&self, subfiling: Subfiling) -> Subfiling {
        subfiling.concentrators(Concentrators::Total(2)).always_concentrate(self.is_served)
    }

    fn make(&self, stub: &Path, subfiling: Subfiling, content: &[u8]) {
        make(&self.job.world, stub, self.way(subfiling), content).close().unwrap();
    }

    fn update(&self, stub: &Path, subfiling: Subfiling) -> sharedfp::Result<File> {
        updating(self.way(subfiling)).open(&self.job.world, stub)
    }

    #[track_caller]
    fn assert_holds(&self, stub: &Path, content: &[u8]) {
        let file = reading(self.way(Subfiling::new())).open(&self.job.world, stub).unwrap();
        assert_eq!(read_all(&file), content);
    }

    #[track_caller]
    fn assert_names<T: Debug>(&self, result: sharedfp::Result<T>, kind: ErrorKind, path: &Path) {
        let name = path.file_name().unwrap().to_str().unwrap();
        assert_says(&same_error(self.job, result, kind), name);
    }

    /// Checks that the folder has the stub, its config, and `others`.
    #[track_caller]
    fn assert_parts(&self, others: Vec<PathBuf>) {
        let mut parts = [vec![self.stub.clone(), config(&self.stub)], others].concat();
        parts.sort();
        assert_eq!(listing(&self.dir), parts);
    }

    fn subfiles(&self, count: usize) -> Vec<PathBuf> {
        subfiles(&self.stub, &self.dir, count)
    }

    /// A new folder beside the set's, into which `act` puts each of `files`.
    fn carry(&self, files: &[PathBuf], act: fn(&Path, &Path)) -> PathBuf {
        let folder = self.dir.with_file_name("other");
        on_rank_0(self.job, || {
            fs::create_dir(&folder).unwrap();
            files.iter().for_each(|file| act(file, &folder.join(file.file_name().unwrap())));
        });
        folder
    }
}

fn copy(from: &Path, to: &Path) {
    fs::copy(from, to).unwrap();
}

fn rename(from: &Path, to: &Path) {
    fs::rename(from, to).unwrap();
}

fn the_config_is_hdf5s_and_may_be_edited(it: &Scene<'_>) {
    let (stub, dir) = (it.stub.display(), it.dir.display());
    let (id, inode) = (id(&it.stub), fs::metadata(&it.stub).unwrap().ino());
    assert_eq!(read_stored(&it.stub), format!("sharedfp set {id}\n").as_bytes());
    assert_eq!(config(&it.stub), it.dir.join(format!("f.subfile_{inode}.config")));
    let mut text = format!(
        "sharedfp_format=2\nsharedfp_id={id}\n\
        stripe_size=7\naggregator_count=2\nsubfile_count=3\nhdf5_file={stub}\nsubfile_dir={dir}\n"
    );
    for (index, path) in it.subfiles(3).iter().enumerate() {
        assert_eq!(read_stored(path), share(&old(), index, 3));
        text.extend([path.file_name().unwrap().to_str().unwrap(), "\n"]);
    }
    assert_eq!(read_stored(config(&it.stub)), text.as_bytes());
    let edited = text.replace('\n', " \r\n").replace('=', " = ");
    on_rank_0(it.job, || fs::write(config(&it.stub), edited).unwrap());
    it.assert_holds(&it.stub, &old());
}

fn a_copy_is_a_set_of_its_own(it: &Scene<'_>) {
    let folder = it.carry(&listing(&it.dir), copy);
    let stub = folder.join("f");
    it.assert_holds(&stub, &old());

    let lost = subfiles(&it.stub, &folder, 3).remove(1);
    on_rank_0(it.job, || fs::remove_file(&lost).unwrap());
    it.assert_names(it.update(&stub, Subfiling::new()), ErrorKind::NotFound, &lost);
    on_rank_0(it.job, || copy(&it.subfiles(3)[1], &lost));

    it.update(&stub, Subfiling::new()).unwrap().set_len(10).unwrap();
    it.assert_holds(&stub, &old()[..10]);
    it.make(&stub, striped(3), b"new");
    assert_eq!(listing(&folder).len(), 5);
    File::delete(&it.job.world, &stub).unwrap();
    assert!(listing(&folder).is_empty());
    assert_eq!(assemble(&it.stub, STRIPE, 3), old());
}

fn a_copy_without_its_subfiles_only_reads_the_originals(it: &Scene<'_>) {
    let far = it.dir.with_file_name("far");
    on_rank_0(it.job, || fs::create_dir(&far).unwrap());
    it.make(&it.stub, striped(3).folder(&far), &old());
    let stub = it.carry(&listing(&it.dir), copy).join("f");
    it.assert_holds(&stub, &old());
    it.assert_names(it.update(&stub, Subfiling::new()), ErrorKind::InvalidInput, &far);

    // The new subfiles have other names, so they never pass for the copy's.
    let lost = it.subfiles(3).remove(0);
    it.job.barrier();
    it.make(&it.stub, striped(3).stripe_size(4).folder(&far), &old());
    let result = reading(it.way(Subfiling::new())).open(&it.job.world, &stub);
    it.assert_names(result, ErrorKind::NotFound, &lost);
    File::delete(&it.job.world, &stub).unwrap();
    it.assert_holds(&it.stub, &old());
}

fn a_set_moves_with_its_folder(it: &Scene<'_>) {
    let (inner, moved) = (it.dir.join("parts"), it.dir.with_file_name("moved"));
    on_rank_0(it.job, || fs::create_dir(&inner).unwrap());
    it.make(&it.dir.join("g"), striped(2).folder(&inner), b"in a folder below");
    on_rank_0(it.job, || rename(&it.dir, &moved));
    it.assert_holds(&moved.join("f"), &old());
    it.assert_holds(&moved.join("g"), b"in a folder below");
    it.update(&moved.join("f"), Subfiling::new()).unwrap();
    let text = String::from_utf8(read_stored(config(&moved.join("f")))).unwrap();
    assert!(text.contains(&format!("subfile_dir={}\n", moved.display())), "{text}");
}

fn a_renamed_stub_keeps_its_data(it: &Scene<'_>) {
    let rotated = it.dir.join("f.1");
    on_rank_0(it.job, || rename(&it.stub, &rotated));
    it.assert_holds(&rotated, &old());
    it.make(&it.stub, striped(3), b"the next one");
    it.assert_holds(&rotated, &old());
    it.assert_holds(&it.stub, b"the next one");
    File::delete(&it.job.world, &rotated).unwrap();
    it.assert_parts(it.subfiles(3));
}

fn moved_subfiles_are_found_by_their_folder(it: &Scene<'_>) {
    let folder = it.carry(&it.subfiles(3), rename);
    it.assert_names(it.update(&it.stub, Subfiling::new()), ErrorKind::NotFound, &it.subfiles(3)[0]);
    it.update(&it.stub, Subfiling::new().folder(folder)).unwrap();
    it.assert_holds(&it.stub, &old());
}

fn a_stub_is_no_plain_file(it: &Scene<'_>) {
    let world = &it.job.world;
    for result in [File::open(world, &it.stub), File::create(world, &it.stub)] {
        it.assert_names(result, ErrorKind::InvalidInput, &config(&it.stub));
    }
    it.assert_holds(&it.stub, &old());

    let plain = it.dir.join("plain");
    on_rank_0(it.job, || fs::write(&plain, "data").unwrap());
    it.assert_names(it.update(&plain, Subfiling::new()), ErrorKind::NotFound, &plain);
    assert_eq!(fs::read(plain).unwrap(), b"data");
}

fn a_filled_stub_never_reads_as_its_old_set(it: &Scene<'_>) {
    let config = config(&it.stub);
    on_rank_0(it.job, || fs::write(&it.stub, "newer").unwrap());
    let result = reading(it.way(Subfiling::new())).open(&it.job.world, &it.stub);
    if is_on_nfs_3() {
        return it.assert_names(result, ErrorKind::NotFound, &it.stub);
    }
    it.assert_names(result, ErrorKind::InvalidInput, &config);
    on_rank_0(it.job, || fs::write(&it.stub, "").unwrap());
    it.assert_holds(&it.stub, &old());
}

fn damage_is_named(it: &Scene<'_>) {
    let (config, lost) = (config(&it.stub), &it.subfiles(3)[2]);
    let text = String::from_utf8(read_stored(&config)).unwrap();
    on_rank_0(it.job, || fs::remove_file(lost).unwrap());
    let result = updating(it.way(Subfiling::new())).create(true).open(&it.job.world, &it.stub);
    it.assert_names(result, ErrorKind::NotFound, lost);
    assert!(!lost.exists());
    for damaged in ["", &text[..text.len() - 9], &text.replace("size=7", "size=0")] {
        on_rank_0(it.job, || fs::write(&config, damaged).unwrap());
        it.assert_names(it.update(&it.stub, Subfiling::new()), ErrorKind::InvalidData, &config);
    }
}

fn contradictions_are_named(it: &Scene<'_>) {
    for other in [striped(2), striped(3).stripe_size(8)] {
        it.assert_names(it.update(&it.stub, other), ErrorKind::InvalidInput, &config(&it.stub));
    }
    let result = it.update(&it.stub, striped(3 + it.job.rank));
    same_error(it.job, result, ErrorKind::InvalidInput);
    assert_eq!(read_all(&it.update(&it.stub, striped(3)).unwrap()), old());
}

fn truncation_leaves_no_old_part(it: &Scene<'_>) {
    for (stripe, count, len) in [(7, 3, 9), (4, 3, 50), (5, 10, 70), (7, 1, 3)] {
        it.make(&it.stub, striped(count).stripe_size(stripe as u64), &pattern(len));
        it.assert_parts(it.subfiles(count));
        let inode = fs::metadata(&it.stub).unwrap().ino();
        assert_eq!(config(&it.stub), it.dir.join(format!("f.subfile_{inode}.config")));
        assert_eq!(assemble(&it.stub, stripe, count), pattern(len));
    }
    let folder = it.carry(&[], copy);
    it.make(&it.stub, striped(1).folder(&folder), b"elsewhere");
    it.assert_parts(Vec::new());
    it.assert_holds(&it.stub, b"elsewhere");
}

fn a_failed_open_changes_nothing(it: &Scene<'_>) {
    let open = |stub: &Path, subfiling| creating(it.way(subfiling)).open(&it.job.world, stub);
    for stub in [&it.stub, &it.dir.join("new")] {
        let nowhere = it.dir.join("nowhere");
        let error = same_error(it.job, open(stub, striped(2).folder(nowhere)), ErrorKind::NotFound);
        assert_says(&error, "nowhere");
        for bad in [striped(0), striped(2).stripe_size(0)] {
            same_error(it.job, open(stub, bad), ErrorKind::InvalidInput);
        }
    }
    let again = updating(it.way(striped(3))).create_new(true).open(&it.job.world, &it.stub);
    same_error(it.job, again, ErrorKind::AlreadyExists);

    // The other three subfiles can be made.
    let obstacle = it.subfiles(4).remove(3);
    on_rank_0(it.job, || fs::create_dir(&obstacle).unwrap());
    it.assert_names(open(&it.stub, striped(4)), ErrorKind::IsADirectory, &obstacle);
    it.assert_parts([it.subfiles(3), vec![obstacle]].concat());
    it.assert_holds(&it.stub, &old());
}

fn deleting_leaves_nothing(it: &Scene<'_>) {
    let (folder, other) = (it.carry(&[], copy), it.dir.join("f2"));
    it.make(&other, striped(2).folder(&folder), b"elsewhere");
    File::delete(&it.job.world, &other).unwrap();
    assert!(listing(&folder).is_empty());
    it.assert_parts(it.subfiles(3));

    let file =
        reading(it.way(Subfiling::new())).delete_on_close(true).open(&it.job.world, &it.stub);
    let file = file.unwrap();
    assert_eq!(read_all(&file), old());
    file.close().unwrap();
    assert!(listing(&it.dir).is_empty());
}
