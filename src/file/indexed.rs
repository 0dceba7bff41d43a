//! All ranks reading or writing items of one array, each by their ids.

use std::io::ErrorKind;

use bytemuck::Pod;

use super::File;
use crate::aggregate::Overlap;
use crate::context::{Call, Contribution};
use crate::engine::Together;
use crate::layout::Items;

use crate::{Error, Result, View};

impl File {
    /// Writes `items[i]` at byte `offset + ids[i] * size_of::<T>()`, for every `i` of every rank.
    /// Collective, with the same `offset` and size of `T` on all ranks.
    ///
    /// The ids may be in any order, and a rank may have none. Bytes that no id names stay as they
    /// are. An id that comes twice, on one rank or on two, is an error that names it; like every
    /// refusal, that leaves the file unchanged. After any other error, any item may be missing.
    ///
    /// Each item travels only to the rank that writes it. A rank takes 8 bytes for each of its own
    /// ids, and buffers whose [size](crate::OpenOptions::collective_buffer) is fixed. Under a
    /// [view](Self::set_view) that has holes, or that differs between ranks, the call is refused. Under
    /// another, `offset` counts from its displacement.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let path = dir.path().join("state");
    /// # let universe = sharedfp::mpi::initialize().unwrap();
    /// # let world = universe.world();
    /// let mut file = sharedfp::File::create(&world, &path)?;
    /// let first = 3 * file.rank() as u64;
    /// let (cells, pressures) = ([first + 2, first, first + 1], [1.5, 0.5, 1.0]);
    /// file.write_indexed_all(0, &cells, &pressures)?;
    /// file.close()?;
    ///
    /// let mut again = [0.0; 3];
    /// sharedfp::File::open(&world, &path)?.read_indexed_all(0, &[1, 2, 1], &mut again)?;
    /// assert_eq!(again, [1.0, 1.5, 1.0]);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// # Cost and limits
    ///
    /// A rank may have up to 2³² − 1 items, and `T` must have bytes. Beside the ids it takes twice the
    /// collective buffer at most, about 1 MiB for items with holes between them, and a few hundred
    /// bytes for each rank of the job. Stretches of the file with no item cost nothing. But each half
    /// of a collective buffer that has any costs four agreements among all ranks, or two in a read. So
    /// this is made for ids that fill much of an array; for a few scattered ones, `write_at` is faster.
    pub fn write_indexed_all<T: Pod>(
        &mut self,
        offset: u64,
        ids: &[u64],
        items: &[T],
    ) -> Result<()> {
        self.collective(Call::WriteIndexedAll, |file, call| {
            let own = file.writable().and(file.locate(call, offset, ids, items));
            let Self { team, engine, two_phase, .. } = file;
            let ready = Together { engine, team, call }.enter().and(own);
            let len = ready.as_ref().map(|_| Contribution::amount(size_of_val(items) as u64));
            let (total, own) =
                (team.round(call, len.map_err(Error::clone), |_| Ok(0))?.total, ready?);
            let sorted = team.agree(call, two_phase.sort(own))?;
            let tag = team.handle.context.lease_tag();
            let mut plan = two_phase.listed((team, call), &tag, sorted)?;
            let overlap = plan.find_overlap(team)?;
            team.agree(call, overlap.map_or(Ok(()), |overlap| Err(repeated(&own, overlap))))?;
            let fills_holes = plan.fills_holes_of(total);
            Together { engine, team, call }.write_by_aggregators(fills_holes, |team, holes| {
                plan.write(
                    team,
                    (&engine.store, holes),
                    bytemuck::cast_slice(items),
                    &View::default(),
                )
            })
        })
    }

    /// Fills `items[i]` from byte `offset + ids[i] * size_of::<T>()`, for every `i` of every rank.
    /// Collective, with the same `offset` and size of `T` on all ranks.
    ///
    /// The ids may be in any order and may repeat, and a rank may have none. If the file ends before
    /// an item does, all ranks get an `UnexpectedEof` that names its id; like every refusal, that
    /// leaves `items` unchanged. After any other error, any item may be wrong.
    ///
    /// Memory and views are as for [`write_indexed_all`](Self::write_indexed_all).
    pub fn read_indexed_all<T: Pod>(
        &mut self,
        offset: u64,
        ids: &[u64],
        items: &mut [T],
    ) -> Result<()> {
        self.collective(Call::ReadIndexedAll, |file, call| {
            let own = file.readable().and(file.locate(call, offset, ids, items));
            let Self { team, engine, two_phase, .. } = file;
            let (own, len) = Together { engine, team, call }.len_to_read(own)?;
            let sorted = match own.last_past(len) {
                Some(id) => Err(missing(id, len)),
                None => two_phase.sort(own),
            };
            let sorted = team.agree(call, sorted)?;
            let (tag, buffer) = (team.handle.context.lease_tag(), bytemuck::cast_slice_mut(items));
            let plan = two_phase.listed((team, call), &tag, sorted)?;
            let read = plan.read(team, &engine.store, buffer, &View::default());
            team.agree(call, read)
        })
    }

    /// Checks the arguments. Collective, but it may fail on only some ranks.
    fn locate<'i, T>(
        &mut self,
        call: Call,
        offset: u64,
        ids: &'i [u64],
        items: &[T],
    ) -> Result<Items<'i>> {
        let size = size_of::<T>() as u64;
        if let Some([first_offset, first_size]) = self.team.broadcast(call, Some([offset, size]))?
            && [first_offset, first_size] != [offset, size]
        {
            let cause = format!(
                "it has items of {size} bytes from offset {offset}, and rank 0 of {first_size} \
                 bytes from offset {first_offset}"
            );
            return Err(Error::invalid(cause).hint("all ranks must pass the same offset and type"));
        }
        let view = self.view();
        let Some(start) = view.as_contiguous().filter(|_| !self.engine.mode.views_differ) else {
            return Err(Error::unsupported("the view has holes, or differs between ranks")
                .hint("ids need one array, so set `View::default()` first"));
        };
        Items::new(start.saturating_add(offset), start + view.limit(), ids, items.len(), size)
    }
}

fn repeated(items: &Items<'_>, Overlap { offset, rank }: Overlap) -> Error {
    let cause = format!("id {} is repeated, on this rank or on another", items.id_at(offset));
    Error::invalid(cause).hint("nothing was written; give each item one writer").on_rank(rank)
}

fn missing(id: u64, len: u64) -> Error {
    let cause = format!("the file ends at byte {len}, before the item of id {id} does");
    Error::new(ErrorKind::UnexpectedEof, cause)
}
