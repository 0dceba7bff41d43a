//! Where the ranks really are. Their numbers say nothing of that.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::{fs, io};

use bytemuck::{Pod, Zeroable};
use mpi::environment::Threading;
use sharedfp_rma::Comm;

use crate::hash::{fingerprint, unique_number};
use crate::{Error, Result};

/// Where a process runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Place {
    /// Equal for processes that can share memory.
    ///
    /// `MPI_Comm_split_type` would tell the same, but it cannot give its core away while it waits.
    pub node: u64,
    /// Equal for processes under one running kernel, such as containers on one machine.
    pub kernel: u64,
}

impl Place {
    pub fn here() -> Result<Self> {
        static HERE: OnceLock<Place> = OnceLock::new();
        if let Some(here) = HERE.get() {
            return Ok(*here);
        }
        let host = rustix::system::uname().nodename().to_owned();
        let boot = if_present(fs::read("/proc/sys/kernel/random/boot_id"))?;
        let ipc = if_present(fs::read_link("/proc/self/ns/ipc"))?;
        let kernel = boot.map_or_else(|| fingerprint(&host), fingerprint);
        Ok(*HERE.get_or_init(|| Self { node: fingerprint((kernel, host, ipc)), kernel }))
    }
}

/// Some kernels and containers lack these files.
fn if_present<T>(read: io::Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(Error::os),
    }
}

/// What a communicator's ranks know of each other.
#[derive(Debug)]
pub struct Topology {
    nodes: Vec<Vec<usize>>,
    own_node: usize,
    /// The same on all ranks, and different for every context.
    pub token: u64,
    /// Whether each rank has `MPI_THREAD_MULTIPLE`.
    pub has_threads: Vec<bool>,
    pub all_have_threads: bool,
}

impl Topology {
    /// Collective.
    pub fn survey(comm: &Comm, place: Place) -> Result<Self> {
        let has_threads = sharedfp_rma::thread_level() == Threading::Multiple;
        let all = comm.all_gather([place.node, has_threads.into(), unique_number()])?;
        let nodes = group(all.iter().map(|[node, ..]| *node));
        Ok(Self {
            own_node: nodes.iter().position(|ranks| ranks.contains(&comm.rank())).unwrap_or(0),
            nodes,
            token: all[0][2],
            has_threads: all.iter().map(|[_, has_threads, _]| *has_threads != 0).collect(),
            all_have_threads: all.iter().all(|[_, has_threads, _]| *has_threads != 0),
        })
    }

    /// The ranks of each node. Both levels are in ascending order.
    pub fn nodes(&self) -> &[Vec<usize>] {
        &self.nodes
    }

    /// This node's index in [`nodes`](Self::nodes).
    pub fn own_node(&self) -> usize {
        self.own_node
    }

    /// The index of the node of `rank`.
    pub fn node_of(&self, rank: usize) -> usize {
        self.nodes.iter().position(|ranks| ranks.binary_search(&rank).is_ok()).unwrap_or(0)
    }

    /// The place of `rank` among the [`neighbours`](Self::neighbours).
    pub fn lane_of(&self, rank: usize) -> usize {
        self.neighbours().partition_point(|&other| other < rank)
    }

    /// The ranks of this node.
    pub fn neighbours(&self) -> &[usize] {
        &self.nodes[self.own_node]
    }

    pub fn most_ranks_on_a_node(&self) -> usize {
        self.nodes.iter().map(Vec::len).max().unwrap_or(1)
    }

    /// Chooses `count` ranks, or all. Nodes take turns, and a node's choices are evenly spaced.
    pub fn spread(nodes: &[Vec<usize>], count: usize) -> Vec<usize> {
        let turns: Vec<_> = Self::deal(nodes).take(count).collect();
        let mut shares = vec![0; nodes.len()];
        turns.iter().for_each(|&(node, _)| shares[node] += 1);
        let chosen =
            |(node, nth): (usize, usize)| nodes[node][nth * nodes[node].len() / shares[node]];
        turns.into_iter().map(chosen).collect()
    }

    /// Every node with its first rank's place, then every node that has a second, and so on.
    pub fn deal(nodes: &[Vec<usize>]) -> impl Iterator<Item = (usize, usize)> {
        let places = 0..nodes.iter().map(Vec::len).max().unwrap_or(0);
        let all = places.flat_map(|place| (0..nodes.len()).map(move |node| (node, place)));
        all.filter(|&(node, place)| place < nodes[node].len())
    }
}

fn group(node_of_each_rank: impl Iterator<Item = u64>) -> Vec<Vec<usize>> {
    let (mut indices, mut nodes) = (HashMap::new(), Vec::new());
    for (rank, node) in node_of_each_rank.enumerate() {
        let index = *indices.entry(node).or_insert(nodes.len());
        nodes.resize(nodes.len().max(index + 1), Vec::new());
        nodes[index].push(rank);
    }
    nodes
}
