//! HDF5's variables, and the choice of concentrators.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, PathBuf};

use super::{Concentrators, Subfiling};
use crate::context::variables::Variable;
use crate::context::{Call, Team, Topology};
use crate::layout::Striping;
use crate::{Error, Result};

const DEFAULT_STRIPE: u64 = 32 << 20;

/// For a new set.
pub const STRIPE_SIZE: Variable<u64> = Variable {
    names: &["H5FD_SUBFILING_STRIPE_SIZE", "H5_IOC_STRIPE_SIZE"],
    parse: |text| positive(text.to_str()?).filter(|&bytes| Striping::new(bytes, 1).is_ok()),
    expected: "a number of bytes above 0, in decimal or after 0x",
};
/// Counts only where [`SELECTION`] is unset.
pub const PER_NODE: Variable<Concentrators> = Variable {
    names: &["H5FD_SUBFILING_IOC_PER_NODE", "H5_IOC_COUNT_PER_NODE"],
    parse: |text| Some(Concentrators::PerNode(positive(text.to_str()?)? as usize)),
    expected: "a number above 0",
};
/// The rule that chooses the concentrators. To HDF5 a bare number is the count for the rule that the
/// program chose. Our options bring their own counts, and the default rule ignores it there too.
pub const SELECTION: Variable<Option<Concentrators>> = Variable {
    names: &["H5FD_SUBFILING_IOC_SELECTION_CRITERIA", "H5_IOC_SELECTION_CRITERIA"],
    parse: selection,
    expected: "0:N for the usual count on each node, 1:N for every Nth rank, or 3:N for N in all",
};
const FOLDER: Variable<PathBuf> = Variable {
    names: &["H5FD_SUBFILING_SUBFILE_PREFIX", "H5_IOC_SUBFILE_PREFIX"],
    parse: |text| Some(text.into()),
    expected: "a folder",
};
const CONFIG_FOLDER: Variable<PathBuf> = Variable {
    names: &["H5FD_SUBFILING_CONFIG_FILE_PREFIX"],
    parse: |text| Some(text.into()),
    expected: "a folder",
};

/// As C's `strtol` reads it, except that a leading 0 does not make it octal.
fn number(text: &str) -> Option<u64> {
    let text = text.trim();
    let unsigned = text.strip_prefix('+').unwrap_or(text);
    match unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X")) {
        Some(digits) if !digits.starts_with('+') => u64::from_str_radix(digits, 16).ok(),
        _ => text.parse().ok(),
    }
}

fn positive(text: &str) -> Option<u64> {
    number(text).filter(|&number| number > 0)
}

fn selection(text: &OsStr) -> Option<Option<Concentrators>> {
    let text = text.to_str()?;
    let Some((kind, count)) = text.split_once(':') else { return number(text).map(|_| None) };
    let rule = match number(kind)? {
        // HDF5 takes the count for a node from its own variable.
        0 => return number(count).map(|_| None),
        1 => Concentrators::EveryNthRank,
        3 => Concentrators::Total,
        _ => return None,
    };
    Some(Some(rule(positive(count)? as usize)))
}

/// The folders that the options and the variables name, as other processes can find them.
#[derive(Debug)]
pub struct Folders {
    /// The subfiles', by the options.
    pub option: Option<PathBuf>,
    /// The subfiles', by the variable.
    pub usual: Option<PathBuf>,
    /// The config's.
    pub config: Option<PathBuf>,
}

impl Folders {
    /// What this process has set.
    pub fn read(option: Option<PathBuf>) -> Result<Self> {
        Self::new([option, FOLDER.read()?, CONFIG_FOLDER.read()?])
    }

    /// Collective. Only rank 0 gets any, because relative paths start at its working folder.
    pub fn agree(team: &mut Team, call: Call, option: Option<PathBuf>) -> Result<Self> {
        let folders = [option, FOLDER.agree(team, call)?, CONFIG_FOLDER.agree(team, call)?];
        let folders = Self::new(if team.rank() == 0 { folders } else { Default::default() });
        team.agree(call, folders)
    }

    fn new(folders: [Option<PathBuf>; 3]) -> Result<Self> {
        let absolute =
            |it: PathBuf| path::absolute(&it).map_err(|error| Error::os(error).about(&it));
        let [option, usual, config] = folders.map(|folder| folder.map(absolute).transpose());
        Ok(Self { option: option?, usual: usual?, config: config? })
    }

    /// Where a config may be that is not beside its stub. HDF5 puts it with the subfiles.
    pub fn of_configs(&self) -> Vec<PathBuf> {
        [&self.config, &self.option, &self.usual].into_iter().flatten().cloned().collect()
    }
}

/// The options and the variables together, the same on all ranks.
#[derive(Debug)]
pub struct Settings {
    /// For a new set.
    pub striping: Striping,
    pub folders: Folders,
    pub concentrators: Vec<usize>,
}

impl Settings {
    /// Collective.
    pub fn agree(team: &mut Team, options: &Subfiling) -> Result<Self> {
        let stripe = options.stripe_size.or(STRIPE_SIZE.agree(team, Call::Open)?);
        let per_node = PER_NODE.agree(team, Call::Open)?;
        let selection = SELECTION.agree(team, Call::Open)?.flatten();
        let choice = options.concentrators.or(selection).or(per_node);
        let concentrators =
            choice.unwrap_or(Concentrators::PerNode(1)).ranks(team.topology().nodes())?;
        let count = options.subfile_count.unwrap_or(concentrators.len());
        if options.folder.as_ref().is_some_and(|it| it.as_os_str().as_bytes().contains(&0)) {
            return Err(Error::invalid("the subfile folder's name has a NUL byte"));
        }
        Ok(Self {
            striping: Striping::new(stripe.unwrap_or(DEFAULT_STRIPE), count)?,
            folders: Folders::agree(team, Call::Open, options.folder.clone())?,
            concentrators,
        })
    }
}

impl Concentrators {
    /// The chosen ranks, given those of each node. Unless they are chosen by number, neighbours in
    /// the list are on different nodes, so that few subfiles still spread over all.
    fn ranks(self, nodes: &[Vec<usize>]) -> Result<Vec<usize>> {
        Ok(match self {
            Self::PerNode(0) | Self::EveryNthRank(0) | Self::Total(0) => {
                return Err(Error::invalid(format!("{self:?} chooses no concentrator")));
            }
            Self::PerNode(count) => {
                let chosen = Topology::deal(nodes).take_while(|&(_, place)| place < count);
                chosen.map(|(node, place)| nodes[node][place]).collect()
            }
            Self::EveryNthRank(step) => {
                (0..nodes.iter().map(Vec::len).sum()).step_by(step).collect()
            }
            Self::Total(count) => Topology::spread(nodes, count),
        })
    }
}

#[cfg(test)]
mod tests {
    use Concentrators::*;

    use super::*;

    #[test]
    fn each_rule_chooses_its_ranks() {
        let nodes = [vec![0, 1, 2], vec![3, 5], vec![4]];
        for (rule, expected) in [
            (PerNode(1), &[0, 3, 4][..]),
            (PerNode(2), &[0, 3, 4, 1, 5]),
            (PerNode(9), &[0, 3, 4, 1, 5, 2]),
            (EveryNthRank(4), &[0, 4]),
            (EveryNthRank(usize::MAX), &[0]),
            (Total(2), &[0, 3]),
            (Total(4), &[0, 3, 4, 1]),
            (Total(usize::MAX), &[0, 3, 4, 1, 5, 2]),
        ] {
            assert_eq!(rule.ranks(&nodes).unwrap(), expected, "{rule:?}");
        }
        for rule in [PerNode(0), EveryNthRank(0), Total(0)] {
            assert!(rule.ranks(&nodes).is_err());
        }
    }

    #[test]
    fn values_are_whole_numbers_or_refused() {
        assert_eq!(selection("1 : 64".as_ref()), Some(Some(EveryNthRank(64))));
        assert_eq!(selection("0:2".as_ref()), Some(None));
        assert_eq!(selection("3:5".as_ref()), Some(Some(Total(5))));
        assert_eq!(selection("0x3:0X10".as_ref()), Some(Some(Total(16))));
        assert_eq!(selection("64".as_ref()), Some(None));
        for text in ["many", "2:file", "2:1", "1:0", "1:-1", "1:", ":1", "1:2:3"] {
            assert_eq!(selection(text.as_ref()), None, "{text}");
        }
        for text in ["4096", "+4096", "04096", "0x1000"] {
            assert_eq!((STRIPE_SIZE.parse)(text.as_ref()), Some(4096), "{text}");
        }
        for text in ["0", "-1", "1M", "0x", "0x+1", "1.5", "9223372036854775808"] {
            assert_eq!((STRIPE_SIZE.parse)(text.as_ref()), None, "{text}");
        }
    }
}
