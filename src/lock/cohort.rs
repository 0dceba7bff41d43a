//! Sets up the windows of a [cohort lock](crate::protocol::cohort).

use bytemuck::Pod;
use mpi::traits::Communicator;

use super::handle::LockHandle;
use super::{Algorithm, LockOptions};
use crate::context::transport::{Connector, NodeWindows, Route};
use crate::context::{Call, Contribution, Home, Team};
use crate::hash::fingerprint;
use crate::protocol::cohort::{CohortLock, Network, Policy, Seat, Shape};
use crate::protocol::range_table::{self, RangeTable};
use crate::{Error, Result};

/// For a lock whose value has `value_len` bytes. It takes only the capacity of `options`. Collective.
pub(super) fn connect(
    options: &LockOptions,
    connector: &mut Connector<'_>,
    team: &mut Team,
    value_len: usize,
) -> Result<(CohortLock<Home>, Route)> {
    let (topology, rank) = (team.topology(), team.rank());
    // MPI counts ranks in an `int`.
    let shape = Shape {
        nodes: team.nodes() as u32,
        lanes: topology.most_ranks_on_a_node() as u32,
        value_len,
    };
    let seat = Seat {
        rank: rank as u32,
        node: topology.own_node() as u32,
        lane: topology.lane_of(rank) as u32,
        neighbours: topology.neighbours().len() as u32,
    };
    let table = range_table::Shape::for_ranges(team.size(), options.table_capacity(team.size())?);

    let (directory, route) = connector.connect_short(team, shape.directory())?;
    let NodeWindows { own: station, far: far_stations, is_reached } =
        connector.connect_each_node(team, shape.station())?;
    let local = connector.connect_within_node(team, RangeTable::<Home>::layout(table))?;
    let policy = Policy::SHIPPED;
    let network = Network { directory, station, far_stations, is_reached, shape, seat, policy };
    Ok((CohortLock { local: RangeTable::new(local, table), network }, route))
}

/// A lock that starts with rank 0's `value`. Collective.
pub(super) fn open_with_value<T: Pod, C: Communicator + ?Sized>(
    options: &LockOptions,
    comm: &C,
    call: Call,
    value: &T,
) -> Result<LockHandle<CohortLock<Home>>> {
    LockHandle::connect(options, comm, call, |connector, team| {
        let refusal = || Error::invalid("only `Algorithm::Cohort` carries a value");
        let is_other = options.algorithm.is_some_and(|algorithm| algorithm != Algorithm::Cohort);
        team.agree(
            call,
            if is_other { Err(refusal().hint("leave the algorithm out")) } else { Ok(()) },
        )?;
        let kind = [size_of::<T>() as u64, fingerprint(std::any::type_name::<T>())];
        team.round(call, Ok(Contribution::argument(kind)), |_| Ok(0))
            .map_err(|error| error.hint("all ranks must give a value of the same type"))?;
        let (lock, route) = connect(&LockOptions::new(), connector, team, size_of::<T>())?;
        team.round(call, Ok(Contribution::default()), |_| {
            lock.deposit(bytemuck::bytes_of(value)).map(|()| 0)
        })?;
        Ok((lock, route))
    })
}
