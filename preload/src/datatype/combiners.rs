//! What each of MPI's type constructors makes of its arguments (MPI 5.0, "Derived Datatypes").
//!
//! Sizes and extents are asked of the library, which is what the program's own arithmetic rests on.

use std::array;
use std::ffi::c_int;

use sharedfp::drop_in::{Axis, Part, TypeMap};

use super::Translated;
use super::contents::{Contents, contents};
use crate::failure::{Failure, Outcome, ask};
use crate::library::{
    self, COMBINER_CONTIGUOUS, COMBINER_DARRAY, COMBINER_DUP, COMBINER_HINDEXED,
    COMBINER_HINDEXED_BLOCK, COMBINER_HVECTOR, COMBINER_INDEXED, COMBINER_INDEXED_BLOCK,
    COMBINER_RESIZED, COMBINER_STRUCT, COMBINER_SUBARRAY, COMBINER_VECTOR, DISTRIBUTE_BLOCK,
    DISTRIBUTE_CYCLIC, DISTRIBUTE_DFLT_DARG, Datatype, ERR_TYPE, LONG, LONG_INT, ORDER_C,
    UNSIGNED_LONG, WCHAR,
};

/// Deeper types get no map, so that a thread's stack is safe.
const DEEPEST: usize = 128;

/// Translates a live type that is `depth` constructors inside another.
pub unsafe fn translate(datatype: Datatype, depth: usize) -> Outcome<Translated> {
    // SAFETY: the caller's contract, throughout.
    unsafe {
        // A size that does not fit is `MPI_UNDEFINED`.
        let size = u64::try_from(ask(|size| library::Type_size_x(datatype, size))?);
        let size = size.map_err(|_| Failure::Refused(ERR_TYPE))?;
        let extent = ask(|extent| library::Type_get_extent_x(datatype, &mut 0, extent))?;
        let (map, is_same_in_external32) = match contents(datatype)? {
            None => {
                let span = ask(|span| library::Type_get_true_extent_x(datatype, &mut 0, span))?;
                let keeps_size = ![LONG, UNSIGNED_LONG, LONG_INT, WCHAR].contains(&datatype);
                (predefined(size, span), keeps_size && size.cast_signed() == extent)
            }
            Some(_) if size == 0 => (Some(TypeMap::default()), true),
            Some(_) if depth == DEEPEST => (None, false),
            Some(Contents { combiner, numbers, types }) => {
                let inner = types.iter().map(|inner| translate(inner.handle(), depth + 1));
                let inner = inner.collect::<Outcome<Vec<_>>>()?;
                // The libraries differ on whether a struct is padded in such a file.
                let is_same = inner.iter().all(|it| it.is_same_in_external32)
                    && (combiner != COMBINER_STRUCT || size.cast_signed() == extent);
                (combine(combiner, &numbers, inner), is_same)
            }
        };
        Ok(Translated {
            size,
            extent,
            map: map.filter(|it| it.size() == size),
            is_same_in_external32,
        })
    }
}

/// Only a pair such as `MPI_SHORT_INT` has a hole, which is before its `int`.
fn predefined(size: u64, span: i64) -> Option<TypeMap> {
    let whole = TypeMap::bytes(size.try_into().ok()?);
    if size == 0 || span == size.cast_signed() {
        return Some(whole);
    }
    let (byte, int) = (TypeMap::bytes(1), size_of::<c_int>() as u64);
    let run = |(offset, count)| Part { map: &byte, extent: 1, count, offset };
    let runs = [(0, size.checked_sub(int)?), (span - int.cast_signed(), int)];
    TypeMap::join(runs.into_iter().map(run))
}

fn combine(combiner: c_int, numbers: &[i64], mut inner: Vec<Translated>) -> Option<TypeMap> {
    let is = |one: c_int| combiner == one;
    if is(COMBINER_STRUCT) {
        let (counts, offsets) = numbers.get(1..)?.split_at_checked(inner.len())?;
        let part = |((it, &count), &offset): ((_, &i64), &i64)| part(it, count, offset);
        let parts: Option<Vec<_>> = inner.iter().zip(counts).zip(offsets).map(part).collect();
        return TypeMap::join(parts?.into_iter());
    }
    let Translated { map, extent, .. } = inner.pop()?;
    let map = map?;
    let counts_items = is(COMBINER_VECTOR) || is(COMBINER_INDEXED) || is(COMBINER_INDEXED_BLOCK);
    let unit = if counts_items { extent } else { 1 };
    let listed = |counts: &[i64], offsets: &[i64]| {
        offsets.iter().try_for_each(|offset| offset.checked_mul(unit).map(drop))?;
        let part = |(&count, &offset): (&i64, &i64)| Part {
            map: &map,
            extent,
            count: count.unsigned_abs(),
            offset: offset * unit,
        };
        TypeMap::join(counts.iter().cycle().zip(offsets).map(part))
    };
    match *numbers {
        _ if is(COMBINER_DUP) || is(COMBINER_RESIZED) => Some(map),
        [count] if is(COMBINER_CONTIGUOUS) => repeated(map, count, extent),
        [count, len, stride] if is(COMBINER_VECTOR) || is(COMBINER_HVECTOR) => {
            repeated(repeated(map, len, extent)?, count, stride.checked_mul(unit)?)
        }
        [_, ref lists @ ..] if is(COMBINER_INDEXED) || is(COMBINER_HINDEXED) => {
            let (counts, offsets) = lists.split_at(lists.len() / 2);
            listed(counts, offsets)
        }
        [_, len, ref offsets @ ..] if is(COMBINER_INDEXED_BLOCK) || is(COMBINER_HINDEXED_BLOCK) => {
            listed(&[len], offsets)
        }
        [_, ref lists @ .., order] if is(COMBINER_SUBARRAY) => subarray(map, extent, lists, order),
        [_, rank, _, ref lists @ .., order] if is(COMBINER_DARRAY) => {
            darray(map, extent, rank, lists, order)
        }
        _ => None,
    }
}

fn part(of: &Translated, count: i64, offset: i64) -> Option<Part<'_>> {
    Some(Part { map: of.map.as_ref()?, extent: of.extent, count: count.try_into().ok()?, offset })
}

fn repeated(map: TypeMap, count: i64, stride: i64) -> Option<TypeMap> {
    map.repeated(count.try_into().ok()?, stride)
}

/// The entries of `N` lists for each dimension, from the one whose index changes fastest.
fn dimensions<const N: usize>(
    lists: &[i64],
    order: i64,
) -> impl Iterator<Item = (usize, [i64; N])> {
    let count = lists.len() / N;
    let indices =
        (0..count).map(move |it| if order == ORDER_C.into() { count - 1 - it } else { it });
    indices.map(move |index| (index, array::from_fn(|list| lists[list * count + index])))
}

/// `lists` has the array's sizes, the part's, and its starts.
fn subarray(map: TypeMap, stride: i64, lists: &[i64], order: i64) -> Option<TypeMap> {
    let axis = |(_, entries): (_, [i64; 3])| {
        let [size, block, first] = entries.map(i64::unsigned_abs);
        Axis { size, first, block, period: size }
    };
    map.array(stride, dimensions(lists, order).map(axis))
}

/// `lists` has the array's sizes, the distributions, their block lengths, and the grid's sizes.
fn darray(map: TypeMap, stride: i64, rank: i64, lists: &[i64], order: i64) -> Option<TypeMap> {
    let grid = &lists[lists.len() / 4 * 3..];
    let axis = |(index, [size, kind, asked, ranks]): (usize, [i64; 4])| {
        // The grid of ranks is in row-major order, whichever the array has.
        let place = rank.checked_div(grid[index + 1..].iter().product())?.checked_rem(ranks)?;
        // Every distribution is a cyclic one.
        let block = match kind {
            _ if kind != DISTRIBUTE_BLOCK.into() && kind != DISTRIBUTE_CYCLIC.into() => size,
            _ if asked != DISTRIBUTE_DFLT_DARG.into() => asked,
            _ if kind == DISTRIBUTE_BLOCK.into() => (size - 1) / ranks + 1,
            _ => 1,
        };
        let [size, first, block, period] =
            [size, place.checked_mul(block)?, block, ranks.checked_mul(block)?]
                .map(i64::unsigned_abs);
        Some(Axis { size, first, block, period })
    };
    map.array(stride, dimensions(lists, order).map(axis).collect::<Option<Vec<_>>>()?)
}
