use super::{PlainFile, Striped, Subfile};
use crate::service::Lease;
use crate::{Error, Result};

/// A subfiled file: its bytes, and the share of its upkeep that falls to this rank.
#[derive(Debug)]
pub struct OpenSet {
    pub data: Striped,
    /// The concentrators' own handles that this rank syncs, removes and closes.
    pub kept: Vec<Subfile>,
    /// On rank 0, the config and the stub.
    pub labels: Vec<PlainFile>,
    /// Keep the concentrators serving. There are none if all ranks reach all subfiles directly.
    pub leases: Vec<Lease>,
}

impl OpenSet {
    pub fn lock_transfers(&mut self) {
        for subfile in &mut self.data.subfiles {
            if let Subfile::Direct(file) = subfile {
                file.lock_transfers();
            }
        }
    }

    pub fn sync(&mut self) -> Result<()> {
        direct(&mut self.data).chain(&mut self.kept).map(Subfile::sync).fold(Ok(()), Result::and)
    }

    /// Closes what no other rank uses.
    pub fn close(&mut self) -> Result<()> {
        direct(&mut self.data).map(Subfile::close).fold(Ok(()), Result::and)
    }

    /// Closes the rest, once all ranks are done, and with `removes` removes the set.
    pub fn release(&mut self, removes: bool) -> Result<()> {
        let removed = if removes { self.remove() } else { Ok(()) };
        self.kept.drain(..).map(|mut file| file.close()).fold(removed, Result::and)
    }

    /// The stub goes last, so that a set that is half gone cannot pass for an empty file.
    fn remove(&mut self) -> Result<()> {
        let is_rank_0 = !self.labels.is_empty();
        let own = direct(&mut self.data).filter(|_| is_rank_0).chain(&mut self.kept);
        own.map(|subfile| subfile.remove()).fold(Ok(()), Result::and)?;
        let remove = |file: &PlainFile| file.remove().map_err(|it: Error| it.about(file.path()));
        self.labels.iter().try_for_each(remove)
    }
}

fn direct(data: &mut Striped) -> impl Iterator<Item = &mut Subfile> {
    data.subfiles.iter_mut().filter(|subfile| subfile.direct().is_some())
}
