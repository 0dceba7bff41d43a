//! Which fabric to use, as a pure function of what all ranks know.

use std::fmt;

use crate::{Error, Result};

/// How ranks reach the home's window.
///
/// Across nodes, the first fetch-and-add window of which a process is the home is timed both served and by RMA.
/// RMA is chosen from then on if it is 1.5 times as fast, as it should be where the network does atomics, and for at most
/// 256 windows at once. Locks are always served, since an epoch takes one round trip that way and at least two by RMA.
/// On Open MPI 5 that trial may print a harmless `osc_ucx` line.
///
/// Ranks are on one node if they have the same kernel, host name and IPC namespace. Any placement works.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// The best one for where the ranks are.
    #[default]
    Auto,
    /// CPU atomics on memory that all ranks share. They must be on one node.
    SharedMemory,
    /// MPI's one-sided calls, also on one node. Locks then take exclusive `MPI_Win_lock` epochs, and
    /// wake each other by point-to-point messages.
    Rma,
    /// Point-to-point requests to a progress thread, or to a rank that was
    /// [`set_aside`](crate::set_aside).
    Served,
    /// A hidden file beside the open one, which each call locks. It is the slowest, and is chosen
    /// only where there is no server and the library makes no window. Only a file can use it.
    SideFile,
}

/// Who answers other ranks while the [home](Route::home) is busy.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// Nobody has to.
    Unneeded,
    /// A thread in the home's process.
    Thread,
    /// A rank that was [`set_aside`](crate::set_aside).
    SetAsideRank,
    /// Nobody, so their calls may wait until the home next enters MPI. For a lock table that is
    /// spread over the nodes, each node's first rank is a home.
    DependsOnHome,
}

/// The transport that the ranks agreed on, and why. Its text says both, and for a lock where exclusion
/// comes from. No call is collective.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    pub(super) transport: Transport,
    pub(super) progress: Progress,
    pub(super) reason: &'static str,
    /// Whether each node has a window, and not the home alone.
    pub(super) is_spread: bool,
    home: usize,
    has_epochs: bool,
}

/// What decides the route. It is the same on every rank.
#[derive(Debug, Clone, Copy)]
pub(super) struct Facts {
    pub asked: Transport,
    pub home: usize,
    pub has_epochs: bool,
    pub ranks: usize,
    pub nodes: usize,
    pub has_set_aside_rank: bool,
    pub may_use_thread: bool,
}

pub const SERVER_HINT: &str = "start MPI by `sharedfp::run` or with `Threading::Multiple` and \
    leave the progress thread on, or split a rank off with `sharedfp::set_aside`";

impl Route {
    /// The transport in use, which is never [`Transport::Auto`].
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// The rank that has the window, unless a set-aside rank serves it. That is rank 0, or a lock's
    /// [chosen home](crate::lock::LockOptions::home).
    pub fn home(&self) -> usize {
        self.home
    }

    /// Who answers other ranks while the home is busy.
    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub(super) fn choose(facts: Facts) -> Result<Self> {
        use Progress::{DependsOnHome, SetAsideRank, Thread, Unneeded};
        use Transport::{Auto, Rma, Served, SharedMemory, SideFile};
        let Facts { asked, home, has_epochs, ranks, nodes, has_set_aside_rank, may_use_thread } =
            facts;

        let (transport, reason) = match asked {
            SharedMemory | Rma | Served | SideFile => (asked, "it was asked for"),
            Auto if ranks == 1 => (SharedMemory, "there is one rank"),
            Auto if nodes == 1 => (SharedMemory, "all ranks are on one node"),
            Auto if has_set_aside_rank => (Served, "the ranks are on several nodes"),
            Auto if may_use_thread => (Served, "an epoch then takes one round trip between nodes"),
            Auto => (Rma, "the ranks are on several nodes, with no thread or rank to serve them"),
        };
        let progress = match transport {
            SharedMemory if nodes > 1 => {
                let cause = format!("the ranks are on {nodes} nodes, which share no memory");
                return Err(Error::unsupported(cause).hint("leave the transport on auto"));
            }
            Auto | SharedMemory | SideFile => Unneeded,
            Rma if ranks == 1 => Unneeded,
            Served if has_set_aside_rank => SetAsideRank,
            Rma | Served if may_use_thread => Thread,
            Rma => DependsOnHome,
            Served => {
                return Err(Error::unsupported("nobody can serve the window").hint(SERVER_HINT));
            }
        };
        Ok(Self { transport, progress, reason, is_spread: false, home, has_epochs })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = match self.transport {
            Transport::SharedMemory => "shared memory",
            Transport::Auto | Transport::Rma => "MPI RMA",
            Transport::Served => "a served window",
            Transport::SideFile => "a locked side file",
        };
        let Self { reason, home, .. } = self;
        write!(f, "{transport}, because {reason}; ")?;
        match self.progress {
            Progress::Unneeded => write!(f, "nobody waits for rank {home}"),
            Progress::Thread if self.is_spread => {
                write!(f, "progress threads answer for the nodes")
            }
            Progress::DependsOnHome if self.is_spread => {
                write!(f, "it depends on each node's first rank entering MPI")
            }
            Progress::Thread => write!(f, "a progress thread on rank {home} answers"),
            Progress::SetAsideRank => write!(f, "the set-aside rank answers"),
            Progress::DependsOnHome => {
                write!(f, "it depends on the home, rank {home}, entering MPI")
            }
        }?;
        f.write_str(match self.transport {
            _ if !self.has_epochs => "",
            Transport::SharedMemory => "; a CPU spin lock makes its epochs exclusive",
            Transport::Auto | Transport::Rma => "; `MPI_Win_lock` makes its epochs exclusive",
            Transport::Served => "; the server runs one epoch at a time",
            Transport::SideFile => "; an `fcntl` lock makes its epochs exclusive",
        })
    }
}

#[cfg(test)]
mod tests {
    use Progress::*;
    use Transport::*;

    use super::*;

    #[test]
    fn the_route_follows_the_documented_table() {
        let (counter, lock) = (false, true);
        for (asked, has_epochs, nodes, has_set_aside_rank, may_use_thread, expected) in [
            (Auto, counter, 1, true, true, Some((SharedMemory, Unneeded))),
            (Auto, lock, 1, true, true, Some((SharedMemory, Unneeded))),
            (Auto, counter, 2, true, true, Some((Served, SetAsideRank))),
            (Auto, lock, 2, false, true, Some((Served, Thread))),
            (Auto, counter, 2, false, false, Some((Rma, DependsOnHome))),
            (Rma, counter, 1, false, true, Some((Rma, Thread))),
            (Rma, lock, 2, true, false, Some((Rma, DependsOnHome))),
            (SideFile, lock, 2, true, true, Some((SideFile, Unneeded))),
            (Served, counter, 1, false, false, None),
            (SharedMemory, counter, 2, true, true, None),
        ] {
            let facts = Facts {
                asked,
                home: 0,
                has_epochs,
                ranks: 4,
                nodes,
                has_set_aside_rank,
                may_use_thread,
            };
            let route =
                Route::choose(facts).ok().map(|route| (route.transport(), route.progress()));
            assert_eq!(route, expected, "{facts:?}");
        }
    }

    #[test]
    fn the_text_gives_the_transport_the_reason_and_who_answers() {
        for (asked, ranks, nodes, has_set_aside_rank, may_use_thread, expected) in [
            (Auto, 1, 1, false, true, ["shared memory", "there is one rank", "nobody waits"]),
            (Rma, 1, 1, false, true, ["MPI RMA", "asked for", "`MPI_Win_lock` makes"]),
            (Auto, 4, 2, true, false, ["a served window", "several nodes", "the set-aside rank"]),
            (Auto, 4, 2, false, true, ["a served window", "one round trip", "a progress thread"]),
            (Auto, 4, 2, false, false, ["MPI RMA", "no thread or rank", "depends on the home"]),
        ] {
            let facts = Facts {
                asked,
                home: 0,
                has_epochs: true,
                ranks,
                nodes,
                has_set_aside_rank,
                may_use_thread,
            };
            let text = Route::choose(facts).unwrap().to_string();
            assert!(expected.iter().all(|part| text.contains(part)), "{text}");
        }
    }
}
