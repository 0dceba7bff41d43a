use std::fmt;

use super::Layout;
use crate::{Error, Result};

/// How ranks reach the home's window.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// The best one for where the ranks are.
    #[default]
    Auto,
    /// CPU atomics on memory that all ranks share. They must be on one node.
    SharedMemory,
    /// MPI's one-sided calls.
    Rma,
}

/// The transport that the ranks agreed on, and why. Its text says both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Route {
    transport: Transport,
    reason: &'static str,
    depends_on_home: bool,
}

impl Route {
    /// The transport in use, which is never [`Transport::Auto`].
    pub fn transport(&self) -> Transport {
        self.transport
    }

    /// Whether other ranks' calls may have to wait until rank 0 next enters MPI.
    pub fn depends_on_home(&self) -> bool {
        self.depends_on_home
    }

    pub(super) fn choose(
        asked: Transport,
        layout: Layout,
        ranks: usize,
        nodes: usize,
    ) -> Result<Self> {
        use Transport::{Auto, Rma, SharedMemory};
        let (transport, reason) = match asked {
            SharedMemory if nodes > 1 => {
                let cause = format!("the ranks are on {nodes} nodes, which share no memory");
                return Err(Error::unsupported(cause).cure("use `Transport::Auto`"));
            }
            SharedMemory | Rma => (asked, "it was asked for"),
            Auto if ranks == 1 => (SharedMemory, "there is one rank"),
            Auto if nodes > 1 => (Rma, "the ranks are on several nodes"),
            Auto if layout.words == 0 => (Rma, "all ranks are on one node and share the window"),
            Auto => (SharedMemory, "all ranks are on one node"),
        };
        let depends_on_home = transport == Rma && ranks > 1 && (nodes > 1 || layout.words > 0);
        Ok(Self { transport, reason, depends_on_home })
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = match self.transport {
            Transport::SharedMemory => "shared memory",
            Transport::Auto | Transport::Rma => "MPI RMA",
        };
        write!(f, "{transport}, because {}", self.reason)?;
        if self.depends_on_home {
            write!(f, "; it depends on the home, rank 0, entering MPI")?;
        }
        Ok(())
    }
}
