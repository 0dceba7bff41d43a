//! How a node's `buffer_size` is shared out.

use crate::context::Topology;
use crate::{Error, Result};

const DEFAULT_SIZE: usize = 8 << 20;
/// A rank's lane takes three chunks, its image a little over one, and its read-ahead one at most.
const CHUNKS_PER_RANK: usize = 6;
/// Across nodes a rank also has records on their way, and the agent counts as a rank.
const CHUNKS_PER_RANK_ACROSS: usize = 8;
const SMALLEST_CHUNK: usize = 1 << 10;
/// Across nodes each write waits for the file server, so by default a crowded node gets this much.
const AMPLE_CHUNK: usize = 64 << 10;
/// Larger ones fall out of the processor's cache between the copies.
const LARGEST_CHUNK: usize = 256 << 10;

/// The bytes in a chunk, if each node may take `size` for a file. It is the same on all ranks.
pub fn chunk_size(topology: &Topology, size: Option<usize>) -> Result<usize> {
    let ranks = topology.most_ranks_on_a_node();
    let least = ranks * CHUNKS_PER_RANK * SMALLEST_CHUNK;
    let (chunks, default) = match topology.nodes().len() {
        1 => (ranks * CHUNKS_PER_RANK, DEFAULT_SIZE),
        _ => {
            let chunks = (ranks + 1) * CHUNKS_PER_RANK_ACROSS;
            (chunks, DEFAULT_SIZE.max(chunks * AMPLE_CHUNK))
        }
    };
    match size.unwrap_or(default) {
        size if size < least => {
            let cause =
                format!("a buffer of {size} bytes is too small for {ranks} ranks on a node");
            Err(Error::invalid(cause).hint(format_args!("set `buffer_size` to {least} or more")))
        }
        size => Ok(1 << (size / chunks).min(LARGEST_CHUNK).ilog2()),
    }
}
