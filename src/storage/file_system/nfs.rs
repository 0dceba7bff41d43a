//! Direct reads on NFS.

use crate::Result;

/// Enough for the client to keep several requests under way.
const LONGEST_COPY: usize = 8 << 20;

/// Fills `buffer` from `offset` by `read`, through a copy. Gives the bytes read.
///
/// A reply is padded to four bytes. At the end of the file, a direct read would put that padding
/// into the part of `buffer` that must stay as it is.
pub fn read_without_padding(
    (offset, buffer): (u64, &mut [u8]),
    read: impl Fn(u64, &mut [u8]) -> Result<usize>,
) -> Result<usize> {
    let (mut copy, mut done) = (vec![0; buffer.len().min(LONGEST_COPY)], 0);
    for part in buffer.chunks_mut(LONGEST_COPY) {
        let len = read(offset + done as u64, &mut copy[..part.len()])?;
        part[..len].copy_from_slice(&copy[..len]);
        done += len;
        if len < part.len() {
            break;
        }
    }
    Ok(done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_read_changes_nothing_past_the_end() {
        let content: Vec<u8> = (1..=251).cycle().take(LONGEST_COPY + 10).collect();
        let mut buffer = vec![0xee; 2 * LONGEST_COPY + 1];
        let padding_read = |at: u64, part: &mut [u8]| {
            let (rest, room) = (&content[at as usize..], part.len());
            let len = rest.len().min(room);
            part[..len].copy_from_slice(&rest[..len]);
            part[len..len.next_multiple_of(4).min(room)].fill(0);
            Ok(len)
        };
        let len = read_without_padding((5, &mut buffer), padding_read).unwrap();
        assert!(buffer[..len] == content[5..]);
        assert!(buffer[len..].iter().all(|&byte| byte == 0xee));
    }
}
