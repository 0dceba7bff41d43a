//! Lustre, whose lock manager keeps the hosts coherent by extent locks on each storage target. Those are
//! costly to pass around, so a target should have one writer.
//!
//! The layouts are those of Lustre's `lustre_user.h`. None of this has met a real Lustre.
//!
//! A file's stripes come from its `lustre.lov` attribute; in a progressive layout, from the widest component.
//! Until a component that asks for all targets has got them, only its stripe size counts.

use std::fs::File;

use super::coherent::COHERENT;
use super::driver::{Driver, Stripes};

pub const LUSTRE: Driver = Driver {
    name: "Lustre",
    magic: &[0x0bd0_0bd0],
    appends_atomically: true,
    // Each allocation takes an extent lock and a request.
    preallocates: false,
    stripes: read_stripes,
    ..COHERENT
};

/// `LOV_MAGIC_V1`, and `LOV_MAGIC_V3`, which adds a pool after the fields that we read.
const PLAIN: [u32; 2] = [0x0bd1_0bd0, 0x0bd3_0bd0];
const STRIPE_SIZE: usize = 24;
const STRIPE_COUNT: usize = 28;

/// `LOV_MAGIC_COMP_V1`: a list of components, each with a plain layout for a part of the file.
const COMPOSITE: u32 = 0x0bd6_0bd0;
const ENTRY_COUNT: usize = 14;
const ENTRIES: usize = 32;
const ENTRY: usize = 48;
const ENTRY_FLAGS: usize = 4;
const ENTRY_OFFSET: usize = 24;
/// `LCME_FL_STALE`, `LCME_FL_EXTENSION` and `LCME_FL_PARITY`: no write goes there.
const UNWRITTEN: u32 = 0x01 | 0x40 | 0x80;

/// Larger counts are codes, such as that for all targets in a component that has none yet.
const MOST_STRIPES: u64 = 2000;
const LONGEST_ATTRIBUTE: usize = 64 << 10;

/// `st_blksize` does not tell: by default it is a constant.
fn read_stripes(file: &File) -> Option<Stripes> {
    let mut layout = vec![0; LONGEST_ATTRIBUTE];
    let len = rustix::fs::fgetxattr(file, "lustre.lov", &mut layout).ok()?;
    parse(&layout[..len])
}

fn parse(layout: &[u8]) -> Option<Stripes> {
    let Stripes { size, count } = widest(layout)?;
    Some(Stripes { size, count: if count > MOST_STRIPES { 0 } else { count } })
}

/// Of several components, since large files have most of their bytes in that one.
fn widest(layout: &[u8]) -> Option<Stripes> {
    if u32_at(layout, 0)? != COMPOSITE {
        return parse_plain(layout);
    }
    let entries =
        layout.get(ENTRIES..)?.chunks_exact(ENTRY).take(u16_at(layout, ENTRY_COUNT)?.into());
    let written =
        entries.filter(|entry| u32_at(entry, ENTRY_FLAGS).is_some_and(|it| it & UNWRITTEN == 0));
    let stripes = |entry| parse_plain(layout.get(u32_at(entry, ENTRY_OFFSET)? as usize..)?);
    written.filter_map(stripes).max_by_key(|stripes| stripes.count)
}

/// Data on the metadata server has no stripes.
fn parse_plain(layout: &[u8]) -> Option<Stripes> {
    let (size, count) = (u32_at(layout, STRIPE_SIZE)?.into(), u16_at(layout, STRIPE_COUNT)?.into());
    let is_striped = PLAIN.contains(&u32_at(layout, 0)?) && size > 0 && count > 0;
    is_striped.then_some(Stripes { size, count })
}

fn u32_at(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn u16_at(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u32 = 1 << 20;

    /// A `lov_mds_md_v1`: magic, pattern, object id, stripe size, count, generation, and one object.
    fn plain(magic: u32, size: u32, count: u16) -> Vec<u8> {
        [
            &magic.to_le_bytes()[..],
            &[1, 0, 0, 0],
            &[7; 16],
            &size.to_le_bytes(),
            &count.to_le_bytes(),
            &[0; 26],
        ]
        .concat()
    }

    /// A `lov_comp_md_v1` of components with these flags.
    fn composite(components: &[(u32, Vec<u8>)]) -> Vec<u8> {
        let count = components.len() as u16;
        let mut layout =
            [&0x0bd6_0bd0_u32.to_le_bytes()[..], &[9; 10], &count.to_le_bytes(), &[0; 16]].concat();
        let mut offset = 32 + 48 * u32::from(count);
        for (flags, plain) in components {
            // Its id, flags, extent, offset, size and the rest.
            layout.extend(
                [&[1; 4][..], &flags.to_le_bytes(), &[3; 16], &offset.to_le_bytes(), &[5; 20]]
                    .concat(),
            );
            offset += plain.len() as u32;
        }
        layout.extend(components.iter().flat_map(|(_, plain)| plain));
        layout
    }

    #[test]
    fn layouts_give_their_widest_stripes_and_a_cut_one_does_no_harm() {
        let v1 = |size, count| plain(0x0bd1_0bd0, size, count);
        let progressive = composite(&[
            (0x10, v1(64 << 10, 0)),
            (0x10, v1(MIB, 1)),
            (0x02, plain(0x0bd3_0bd0, 4 * MIB, 8)),
            (0x40, v1(65_536, 16)),
            (0x11, v1(MIB, 32)),
        ]);
        let ends_on_all_targets = composite(&[(0x10, v1(MIB, 1)), (0, v1(16 * MIB, 0xffff))]);
        for (layout, expected) in [
            (v1(MIB, 6), Some((MIB, 6))),
            (progressive, Some((4 * MIB, 8))),
            (ends_on_all_targets, Some((16 * MIB, 0))),
            (plain(0x0bd7_0bd0, MIB, 6), None),
            (composite(&[]), None),
        ] {
            let expected = expected.map(|(size, count)| Stripes { size: size.into(), count });
            assert_eq!(parse(&layout), expected);
            assert!(
                (0..layout.len()).filter_map(|len| parse(&layout[..len])).all(|it| it.count <= 8)
            );
        }
    }

    #[test]
    fn a_file_with_no_layout_has_no_stripes() {
        assert_eq!((LUSTRE.stripes)(&tempfile::tempfile().unwrap()), None);
    }
}
