//! The MPI library's own I/O.

use anyhow::Result;
use mpi::collective::SystemOperation;
use mpi::traits::CommunicatorCollectives;
use sharedfp_rma::stock::StockFile;

use super::{Handle, Opened, Site};
use crate::rows::Call;

/// A file, and how to move one record.
struct Stock<T>(StockFile, T);

pub fn shared_pointer(site: Site<'_>) -> Opened<'_> {
    open(site, move |file, record| match site.call {
        Call::WriteShared => file.write_shared(record),
        Call::ReadShared => file.read_shared(record),
        Call::WriteOrdered => file.write_ordered(record),
    })
}

/// An ordered write as programs spell it without a shared pointer: `MPI_Exscan` finds the offset,
/// and a sum finds where the next round starts.
pub fn exscan(site: Site<'_>) -> Opened<'_> {
    let mut end = 0;
    open(site, move |file, record| {
        let (len, mut before, mut total) = (record.len() as u64, 0u64, 0u64);
        site.job.world.exclusive_scan_into(&len, &mut before, SystemOperation::sum());
        site.job.world.all_reduce_into(&len, &mut total, SystemOperation::sum());
        // The scan's result is undefined on rank 0.
        let offset = if site.job.rank == 0 { end } else { end + before };
        end += total;
        file.write_at(offset, record)
    })
}

fn open<'a>(
    site: Site<'a>,
    transfer: impl FnMut(&mut StockFile, &mut [u8]) -> sharedfp_rma::Result<usize> + 'a,
) -> Opened<'a> {
    let open = if site.call == Call::ReadShared { StockFile::open } else { StockFile::create };
    Ok(Box::new(Stock(open(&site.job.world, site.path)?, transfer)))
}

impl<T: FnMut(&mut StockFile, &mut [u8]) -> sharedfp_rma::Result<usize>> Handle for Stock<T> {
    fn transfer(&mut self, _: u64, record: &mut [u8]) -> Result<usize> {
        Ok(self.1(&mut self.0, record)?)
    }

    fn sync(&mut self) -> Result<()> {
        Ok(self.0.sync()?)
    }

    fn close(self: Box<Self>) -> Result<()> {
        Ok(self.0.close()?)
    }
}
