//! Sets up the windows of the protocols that several kinds of lock use. All of this is collective.

use crate::Result;
use crate::context::transport::{Connector, NodeWindows, Route};
use crate::context::{Home, Team};
use crate::protocol::cohort::{self, CohortLock, Network, Policy, RankLocation};
use crate::protocol::range_table::{RangeTable, TableShape};

pub fn table(
    connector: &mut Connector<'_>,
    team: &mut Team,
    shape: TableShape,
) -> Result<(RangeTable<Home>, Route)> {
    let (home, route) = connector.connect(team, RangeTable::<Home>::layout(shape))?;
    Ok((RangeTable::new(home, shape), route))
}

/// For a lock whose value has `value_len` bytes, and whose nodes each have a `table`.
pub fn cohort(
    connector: &mut Connector<'_>,
    team: &mut Team,
    table: TableShape,
    value_len: usize,
) -> Result<(CohortLock<Home>, Route)> {
    let (topology, rank) = (team.topology(), team.rank());
    // MPI counts ranks in an `int`.
    let shape = cohort::CohortShape {
        nodes: team.nodes() as u32,
        lanes: topology.most_ranks_on_a_node() as u32,
        value_len,
    };
    let location = RankLocation {
        rank: rank as u32,
        node: topology.own_node() as u32,
        lane: topology.lane_of(rank) as u32,
        neighbours: topology.neighbours().len() as u32,
    };
    let (directory, route) = connector.connect_short(team, shape.directory())?;
    let NodeWindows { own: station, far: far_stations, is_reached } =
        connector.connect_each_node(team, shape.station())?;
    let local = connector.connect_within_node(team, RangeTable::<Home>::layout(table))?;
    let policy = Policy::shipped();
    let network = Network { directory, station, far_stations, is_reached, shape, location, policy };
    Ok((CohortLock { local: RangeTable::new(local, table), network }, route))
}
