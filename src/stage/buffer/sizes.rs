//! How a node's `buffer_size` is shared out.

use crate::context::Team;
use crate::protocol::ring::Geometry;
use crate::tunables::{BUFFER, CHUNK};
use crate::{Error, Result};

/// For a rank's page, its image of a chunk, its read-ahead, and its records on their way.
const CHUNKS_PER_RANK: usize = 3;
/// For the pages that no rank has leased, at least. A server's image counts among these.
const SPARE_CHUNKS: usize = 6;
const SERVER_CHUNKS: usize = 2;
const LEAST_PER_RANK: usize = 6 << 10;

/// The ring of a node with so many ranks, if each node may take `size` for a file. The chunks are the
/// same on all nodes.
pub fn geometry(team: &Team, size: Option<usize>) -> Result<impl Fn(usize) -> Geometry + use<>> {
    let (most, longest) = (team.topology().most_ranks_on_a_node(), CHUNK.of(team.tunables()));
    let default =
        BUFFER.of(team.tunables()).max(SPARE_CHUNKS * longest) + most * CHUNKS_PER_RANK * longest;
    let (size, least, has_server) =
        (size.unwrap_or(default), most * LEAST_PER_RANK, team.nodes() > 1);
    if size < least {
        let cause = format!("a buffer of {size} bytes is too small for {most} ranks on a node");
        return Err(
            Error::invalid(cause).hint(format_args!("set `buffer_size` to {least} or more"))
        );
    }
    let chunk = 1 << (size / (most * CHUNKS_PER_RANK + SPARE_CHUNKS)).min(longest).ilog2();
    let empty = Geometry { ranks: 0, chunk, pages: 0, reserved: 2 * usize::from(has_server) };
    let spare = (size - (most * CHUNKS_PER_RANK + SERVER_CHUNKS) * chunk) / empty.bytes_a_page();
    // Only a node that takes turns with others has a use for a long run, and each page is searched.
    let spare = spare.min(if has_server { 4096 } else { 16 + most });
    Ok(move |ranks| Geometry { ranks, pages: ranks + spare, ..empty })
}
