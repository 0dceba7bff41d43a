//! HDF5's variables, and the choice of concentrators.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};

use super::{Concentrators, Subfiling};
use crate::storage::Striping;
use crate::team::{Call, Team};
use crate::variables::Variable;
use crate::{Error, Result};

const DEFAULT_STRIPE: u64 = 32 << 20;

/// For a new set.
pub const STRIPE_SIZE: Variable<u64> = Variable {
    names: &["H5FD_SUBFILING_STRIPE_SIZE", "H5_IOC_STRIPE_SIZE"],
    parse: |text| positive(text.to_str()?).filter(|&bytes| Striping::new(bytes, 1).is_ok()),
    expected: "a number of bytes above 0, in digits",
};
/// Counts only where [`SELECTION`] is unset.
pub const PER_NODE: Variable<Concentrators> = Variable {
    names: &["H5FD_SUBFILING_IOC_PER_NODE", "H5_IOC_COUNT_PER_NODE"],
    parse: |text| Some(Concentrators::PerNode(positive(text.to_str()?)? as usize)),
    expected: "a number above 0",
};
/// The rule that chooses the concentrators.
pub const SELECTION: Variable<Concentrators> = Variable {
    names: &["H5FD_SUBFILING_IOC_SELECTION_CRITERIA", "H5_IOC_SELECTION_CRITERIA"],
    parse: selection,
    expected: "0:N for N on each node, 1:N for every Nth rank, or 3:N for N in all",
};
pub const FOLDER: Variable<PathBuf> = Variable {
    names: &["H5FD_SUBFILING_SUBFILE_PREFIX", "H5_IOC_SUBFILE_PREFIX"],
    parse: |text| Some(text.into()),
    expected: "a folder",
};

fn positive(text: &str) -> Option<u64> {
    text.trim().parse().ok().filter(|&number| number > 0)
}

fn selection(text: &OsStr) -> Option<Concentrators> {
    let (kind, number) = text.to_str()?.split_once(':')?;
    let number = positive(number)? as usize;
    match kind.trim() {
        "0" => Some(Concentrators::PerNode(number)),
        "1" => Some(Concentrators::EveryNthRank(number)),
        "3" => Some(Concentrators::Total(number)),
        _ => None,
    }
}

/// The options and the variables together, the same on all ranks.
#[derive(Debug)]
pub struct Settings {
    /// For a new set.
    pub striping: Striping,
    /// What the options ask for.
    pub folder: Option<PathBuf>,
    /// What the variable suggests.
    pub usual_folder: Option<PathBuf>,
    pub concentrators: Vec<usize>,
}

impl Settings {
    /// Collective.
    pub fn agree(team: &mut Team, options: &Subfiling) -> Result<Self> {
        let stripe = options.stripe_size.or(STRIPE_SIZE.agree(team, Call::Open)?);
        let per_node = PER_NODE.agree(team, Call::Open)?;
        let selection = SELECTION.agree(team, Call::Open)?;
        let usual_folder = FOLDER.agree(team, Call::Open)?;
        let choice = options.concentrators.or(selection).or(per_node);
        let concentrators =
            choice.unwrap_or(Concentrators::PerNode(1)).ranks(&team.node_of_each_rank()?)?;
        let count = options.subfile_count.unwrap_or(concentrators.len());
        if options.folder.as_ref().is_some_and(|it| it.as_os_str().as_bytes().contains(&0)) {
            return Err(Error::invalid("the subfile folder's name has a NUL byte"));
        }
        Ok(Self {
            striping: Striping::new(stripe.unwrap_or(DEFAULT_STRIPE), count)?,
            folder: options.folder.clone(),
            usual_folder,
            concentrators,
        })
    }
}

/// `folder` as other processes can find it.
pub fn absolute(folder: Option<&PathBuf>) -> Result<Option<PathBuf>> {
    let named = |folder| path::absolute(folder).map_err(|error| Error::os(error).about(folder));
    folder.map(|folder| named(folder.as_path())).transpose()
}

impl Concentrators {
    /// The chosen ranks, given the node of each. Neighbours in the list are on different nodes
    /// where they are chosen by node, so that few subfiles still spread over all.
    fn ranks(self, nodes: &[u64]) -> Result<Vec<usize>> {
        let size = nodes.len();
        Ok(match self {
            Self::PerNode(0) | Self::EveryNthRank(0) | Self::Total(0) => {
                return Err(Error::invalid(format!("{self:?} chooses no concentrator")));
            }
            Self::PerNode(count) => {
                let mut seen = HashMap::new();
                let places = nodes
                    .iter()
                    .map(|node| *seen.entry(node).and_modify(|place| *place += 1).or_insert(0));
                let mut chosen: Vec<_> = places.zip(0..).filter(|it| it.0 < count).collect();
                chosen.sort_unstable();
                chosen.into_iter().map(|(_, rank)| rank).collect()
            }
            Self::EveryNthRank(step) => (0..size).step_by(step).collect(),
            Self::Total(count) => {
                let count = count.min(size);
                (0..count).map(|index| index * size / count).collect()
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use Concentrators::*;

    use super::*;

    #[test]
    fn each_rule_chooses_its_ranks() {
        let nodes = [7, 7, 7, 8, 9, 8];
        for (rule, expected) in [
            (PerNode(1), &[0, 3, 4][..]),
            (PerNode(2), &[0, 3, 4, 1, 5]),
            (PerNode(9), &[0, 3, 4, 1, 5, 2]),
            (EveryNthRank(4), &[0, 4]),
            (EveryNthRank(usize::MAX), &[0]),
            (Total(4), &[0, 1, 3, 4]),
            (Total(usize::MAX), &[0, 1, 2, 3, 4, 5]),
        ] {
            assert_eq!(rule.ranks(&nodes).unwrap(), expected, "{rule:?}");
        }
        for rule in [PerNode(0), EveryNthRank(0), Total(0)] {
            assert!(rule.ranks(&nodes).is_err());
        }
    }

    #[test]
    fn values_are_whole_numbers_or_refused() {
        assert_eq!(selection("1 : 64".as_ref()), Some(EveryNthRank(64)));
        assert_eq!(selection("0:2".as_ref()), Some(PerNode(2)));
        assert_eq!(selection("3:5".as_ref()), Some(Total(5)));
        for text in ["64", "2:file", "2:1", "1:0", "1:-1", "1:", ":1", "1:2:3"] {
            assert_eq!(selection(text.as_ref()), None, "{text}");
        }
        assert_eq!((STRIPE_SIZE.parse)("4096".as_ref()), Some(4096));
        for text in ["0", "-1", "1M", "1.5", "9223372036854775808"] {
            assert_eq!((STRIPE_SIZE.parse)(text.as_ref()), None, "{text}");
        }
    }
}
