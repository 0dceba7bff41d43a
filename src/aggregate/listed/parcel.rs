//! What a rank sends an aggregator in one round: a list of extents, in a write each with its bytes.
//!
//! An extent is 4 bytes for its place in the domain. Their top bit says that 4 more follow with its
//! length, which otherwise is that of the extent before.

use std::ops::Range;

use crate::layout::{Amount, Cursor, Extent, List};

const HAS_LEN: u32 = 1 << 31;
const LONGEST_EXTENT: usize = 2 * size_of::<u32>();
/// The room that a parcel has besides its share. An extent fits in it.
pub const LEAST_ROOM: usize = 16;

/// What moves besides the extents.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Payload {
    None,
    /// Their bytes, in the parcel or in the reply to it.
    Bytes,
}

impl Payload {
    /// The room that is enough for a parcel and its reply together.
    pub fn room_for(self, amount: Amount) -> u64 {
        amount.extents * LONGEST_EXTENT as u64 + if self == Self::Bytes { amount.bytes } else { 0 }
    }
}

/// Lists the next extents in `parcel`, as many as would fit there with their payload. `fill` may
/// put an extent's bytes of `data` at the start of the slice that it gets, and returns how many it put.
/// Gives the length of the parcel, and that of the payload.
#[inline]
pub fn pack(
    (list, cursor): (&impl List, &mut Option<Cursor>),
    data: Option<&[u8]>,
    parcel: &mut [u8],
    payload: Payload,
    mut fill: impl FnMut(Extent, &mut [u8]) -> usize,
) -> [usize; 2] {
    let Some(cursor) = cursor else { return [0; 2] };
    let (mut end, mut listed, mut bytes, mut last_len) = (0, 0, 0, 0);
    let take = |mut extent: Extent| {
        let room = parcel.len().saturating_sub(listed + bytes + LONGEST_EXTENT);
        if room == 0 {
            return 0;
        } else if payload == Payload::Bytes {
            extent.len = extent.len.min(room);
            bytes += extent.len;
        }
        let mut put = |number: u32| {
            parcel[end..end + 4].copy_from_slice(&number.to_ne_bytes());
            (end, listed) = (end + 4, listed + 4);
        };
        if extent.len == last_len {
            put(extent.in_domain as u32);
        } else {
            put(extent.in_domain as u32 | HAS_LEN);
            put(extent.len as u32);
            last_len = extent.len;
        }
        end += fill(extent, &mut parcel[end..]);
        extent.len
    };
    match data {
        Some(data) => list.walk_over(data, cursor, take),
        None => list.walk(cursor, take),
    }
    [end, bytes]
}

/// Gives `each` the place in the domain of every extent, and the rest of the parcel. It returns how
/// many bytes of that are the extent's.
#[inline]
pub fn unpack(mut parcel: &[u8], mut each: impl FnMut(Range<usize>, &[u8]) -> usize) {
    let next = |parcel: &mut &[u8]| {
        let (&number, rest) = parcel.split_first_chunk()?;
        *parcel = rest;
        Some(u32::from_ne_bytes(number))
    };
    let mut len = 0;
    while let Some(first) = next(&mut parcel) {
        if first & HAS_LEN != 0 {
            len = next(&mut parcel).unwrap_or(0) as usize;
        }
        let start = (first & !HAS_LEN) as usize;
        parcel = &parcel[each(start..start + len, parcel)..];
    }
}
