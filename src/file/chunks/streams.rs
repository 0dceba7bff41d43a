//! The chunks of streams. A thread of rank 0, the *feeder*, cuts one ahead and sends it to the rank that
//! asks first. So no rank waits for rank 0's own work, and memory does not grow with the input.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex};

use sharedfp_rma::Backoff;
use sharedfp_rma::sync::lock;

use super::Chunk;
use super::cutting::LONGEST_RECORD;
use super::feed::Feed;
use crate::context::closing::Resource;
use crate::context::{Call, Handle, Team, may_use_threads, threads};
use crate::error::Parts;
use crate::{Error, Result, wire};

/// A reply is the length of a chunk, its bytes, and then this: its index, input and offset.
type Trailer = std::result::Result<Option<(u64, usize, u64)>, Parts>;

pub struct Streams {
    /// Rank 0's.
    pub feed: Option<Arc<Mutex<Feed>>>,
    pub longest: u64,
    requests: u64,
    replies: u64,
}

/// The feeder's way to MPI. It is cut at the close, which cannot wait for a thread that may be stuck in a read.
#[derive(Debug)]
struct Link(Mutex<Option<Arc<Handle>>>);

impl Resource for Link {
    fn retire(&self) -> Result<()> {
        lock(&self.0).take();
        Ok(())
    }
}

impl Streams {
    /// Collective.
    pub fn new(team: &mut Team, call: Call, feed: Feed) -> Result<Self> {
        let (requests, replies) = (team.next_stream(), team.next_stream());
        let feed = (team.rank() == 0).then(|| Arc::new(Mutex::new(feed)));
        let link = Arc::new(Link(Some(Arc::clone(&team.handle)).into()));
        team.own(link.clone());
        let started = feed.clone().map_or(Ok(()), |feed| {
            if !may_use_threads() {
                return Err(Error::unsupported("streams need a thread on rank 0")
                    .hint("start MPI with `Threading::Multiple`, as `run` does"));
            }
            let feeder = move || _ = serve(&feed, &link, [requests, replies]);
            threads::spawn("feeder", feeder).map(drop).map_err(Error::os)
        });
        team.agree(call, started).map(|()| Self {
            feed,
            longest: LONGEST_RECORD,
            requests,
            replies,
        })
    }

    pub fn take(&self, team: &Team) -> Result<Option<Chunk>> {
        let (handle, mut taken) = (&team.handle, None);
        handle.send(0, self.requests, &[team.rank() as u64, self.longest])?;
        let poll = |_: &Backoff| match handle.take(self.replies, |it| taken = Some(decode(it))) {
            Ok(false) if handle.has_departed(0) => Some(Err(Error::new(
                ErrorKind::Other,
                "rank 0, which reads the input, has closed it",
            ))),
            Ok(_) => taken.take(),
            Err(error) => Some(Err(error)),
        };
        Backoff::new().repeat(poll, Backoff::pause)
    }
}

/// Ends with the link.
fn serve(feed: &Mutex<Feed>, link: &Link, [requests, replies]: [u64; 2]) -> Option<()> {
    let mut ahead = None;
    loop {
        let mut request = None;
        let poll = |_: &Backoff| match &*lock(&link.0) {
            Some(handle) => handle
                .take(requests, |it| request = it.first_chunk().copied())
                .is_ok_and(|it| it)
                .then_some(()),
            None => Some(()),
        };
        Backoff::new().repeat(poll, Backoff::pause);
        let [rank, longest] = request?;
        // The first request says how long a record may be.
        let cut = || {
            let mut feed = lock(feed);
            feed.cutting.cutter.longest = longest;
            encode(feed.take())
        };
        let reply = ahead.unwrap_or_else(cut);
        if let Err(error) = lock(&link.0).as_ref()?.send(rank as usize, replies, &reply) {
            error.report_from_drop();
        }
        ahead = Some(cut());
    }
}

fn encode(taken: Result<Option<Chunk>>) -> Vec<u64> {
    let bytes = taken.iter().flatten().next().map_or(&[][..], |it| &it.bytes);
    let mut words = vec![0; 1 + bytes.len().div_ceil(8)];
    words[0] = bytes.len() as u64;
    bytemuck::cast_slice_mut(&mut words[1..])[..bytes.len()].copy_from_slice(bytes);
    let place = |it: Chunk| (it.index, it.input, it.offset);
    let trailer: Trailer = taken.map(|it| it.map(place)).map_err(|it| it.parts());
    words.extend(wire::encode(&trailer));
    words
}

fn decode(words: &[u64]) -> Result<Option<Chunk>> {
    let (&len, rest) = words.split_first().ok_or_else(wire::garbled)?;
    let (bytes, trailer) =
        rest.split_at_checked(len.div_ceil(8) as usize).ok_or_else(wire::garbled)?;
    let place = wire::decode::<Trailer>(trailer)?.map_err(Error::from_parts)?;
    let bytes = bytemuck::cast_slice(bytes)[..len as usize].to_vec();
    Ok(place.map(|(index, input, offset)| Chunk { index, input, offset, bytes }))
}
