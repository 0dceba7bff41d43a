//! Ranks that read copies of one file.

use crate::context::{Call, Contribution, Team};
use crate::storage::PlainFile;
use crate::{Error, Result};

/// Agrees on `differs`, which says whether this rank has other files open than the first to open them.
/// If any has, all ranks' `files` must be copies, as in containers that each have the same image.
/// Collective.
pub fn check_copies<'f>(
    team: &mut Team,
    differs: Result<bool>,
    files: impl Iterator<Item = Option<&'f PlainFile>> + Clone,
    refuse: impl Fn(&PlainFile) -> Error,
) -> Result<()> {
    let own = differs.map(|differs| Contribution::amount(differs.into()));
    if team.round(Call::Open, own, |_| Ok(0))?.total == 0 {
        return Ok(());
    }
    let digests = files.clone().map(|file| file.map_or(Ok(0), PlainFile::digest));
    let digests: Vec<_> = team.agree(Call::Open, digests.collect())?;
    let largest = team.max(Call::Open, &digests)?;
    let odd = files
        .zip(digests.iter().zip(&largest))
        .find_map(|(file, (own, all))| file.filter(|_| own != all));
    team.agree(Call::Open, odd.map_or(Ok(()), |file| Err(refuse(file))))
}
