//! Files of several kinds, so that one job's fault hits them all.

use std::fs;
use std::path::{Path, PathBuf};

use sharedfp::{Buffering, File, OpenOptions, Strategy, SubfileSet, Subfiling};
use sharedfp_testkit::Rank;

#[derive(Debug, Clone, Copy)]
pub struct Kind {
    pub strategy: Strategy,
    pub buffering: Buffering,
    pub is_subfiled: bool,
}

pub const KINDS: [Kind; 6] = [
    Kind { strategy: Strategy::Auto, buffering: Buffering::None, is_subfiled: false },
    Kind { strategy: Strategy::Auto, buffering: Buffering::Node, is_subfiled: false },
    Kind { strategy: Strategy::Auto, buffering: Buffering::None, is_subfiled: true },
    Kind { strategy: Strategy::QueueLock, buffering: Buffering::None, is_subfiled: false },
    Kind { strategy: Strategy::QueueLock, buffering: Buffering::Node, is_subfiled: false },
    Kind { strategy: Strategy::QueueLock, buffering: Buffering::Node, is_subfiled: true },
];

impl Kind {
    pub fn path(self, dir: &Path) -> PathBuf {
        let layout = if self.is_subfiled { "subfiled" } else { "plain" };
        dir.join(format!("{:?}-{:?}-{layout}", self.strategy, self.buffering))
    }

    pub fn options(self) -> OpenOptions {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(true);
        options.strategy(self.strategy).buffering(self.buffering);
        if self.is_subfiled {
            options.subfiling(Subfiling::new().stripe_size(4096).subfile_count(2));
        }
        options
    }

    pub fn create(self, job: &Rank) -> File {
        self.options().open(&job.world, self.path(&job.dir)).unwrap()
    }

    /// What is on disk. It makes no MPI call.
    pub fn read(self, path: &Path) -> Vec<u8> {
        if !self.is_subfiled {
            return fs::read(path).unwrap();
        }
        let elsewhere = tempfile::tempdir().unwrap();
        let joined = elsewhere.path().join("joined");
        SubfileSet::open_in(path, path.parent().unwrap()).unwrap().join(&joined, |_| ()).unwrap();
        fs::read(joined).unwrap()
    }
}
