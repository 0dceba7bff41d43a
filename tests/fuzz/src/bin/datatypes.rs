//! Any nesting of the constructors into which MPI's datatypes are translated is refused, or has the bytes
//! that a plain list gives. The drop-in's raw copies rest on that, and on `reach`.

#![no_main]

use std::ops::ControlFlow;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use libfuzzer_sys::fuzz_target;
use sharedfp::drop_in::{Axis, Part, TypeMap};

/// Longer types are made, but not listed.
const LONGEST: usize = 4096;

/// Mostly a small one, since only those give lists that can be compared.
#[derive(Debug, Clone, Copy, Arbitrary)]
enum Number {
    Tiny(bool, bool),
    Small(i8),
    Any(i64),
}

impl Number {
    fn get(self) -> i64 {
        match self {
            Self::Tiny(one, two) => i64::from(one) + 2 * i64::from(two),
            Self::Small(number) => number.into(),
            Self::Any(number) => number,
        }
    }

    fn count(self) -> u64 {
        self.get().unsigned_abs()
    }
}

#[derive(Debug, Arbitrary)]
enum Type {
    Bytes(u8),
    Repeated(Box<Type>, [Number; 2]),
    /// Each has its extent, count and offset.
    Joined(Vec<(Type, [Number; 3])>),
    Listed(Box<Type>, Vec<[Number; 3]>),
    /// Each axis has its size, first index, block and gap.
    Array(Box<Type>, Number, Vec<[Number; 4]>),
}

/// The offset of each byte, if there are few enough.
type List = Option<Vec<i128>>;

/// The items of `list` at these `offsets`.
fn place(list: &List, offsets: impl Iterator<Item = i128>) -> List {
    let (list, offsets) = (list.as_ref()?, Vec::from_iter(offsets.take(LONGEST + 1)));
    let bytes = offsets.iter().flat_map(|item| list.iter().map(move |byte| item + byte));
    (offsets.len() * list.len().max(1) <= LONGEST).then(|| bytes.collect())
}

fn steps(count: u64, stride: i64, offset: i64) -> impl Iterator<Item = i128> {
    (0..count).map(move |index| i128::from(offset) + i128::from(index) * i128::from(stride))
}

fn join(items: Vec<(&(TypeMap, List), [Number; 3])>) -> Option<(TypeMap, List)> {
    let parts = items.iter().map(|&((map, _), [extent, count, offset])| Part {
        map,
        extent: extent.get(),
        count: count.count(),
        offset: offset.get(),
    });
    let lists = parts
        .clone()
        .zip(&items)
        .map(|(it, item)| place(&item.0.1, steps(it.count, it.extent, it.offset)));
    let list = lists.collect::<Option<Vec<_>>>().map(|lists| lists.concat());
    Some((TypeMap::join(parts)?, list))
}

fn make(described: &Type) -> Option<(TypeMap, List)> {
    let (map, list) = match described {
        &Type::Bytes(len) => (TypeMap::bytes(len.into()), Some((0..len.into()).collect())),
        Type::Repeated(inner, [count, stride]) => {
            let ((map, list), count, stride) = (make(inner)?, count.count(), stride.get());
            (map.repeated(count, stride)?, place(&list, steps(count, stride, 0)))
        }
        Type::Joined(members) => {
            let made: Vec<_> = members.iter().map(|it| make(&it.0)).collect::<Option<_>>()?;
            join(made.iter().zip(members.iter().map(|it| it.1)).collect())?
        }
        Type::Listed(inner, blocks) => {
            let made = make(inner)?;
            join(blocks.iter().map(|&block| (&made, block)).collect())?
        }
        Type::Array(inner, stride, axes) => {
            let axes = axes.iter().map(|axis| {
                let [size, first, block, gap] = axis.map(Number::count);
                Axis { size, first, block, period: block.saturating_add(gap) }
            });
            let ((map, mut list), mut stride) = (make(inner)?, stride.get());
            let map = map.array(stride, axes.clone())?;
            for Axis { size, first, block, period } in axes {
                let is_shown =
                    |&index: &u64| (index - first).checked_rem(period) < Some(block) && block > 0;
                let shown = (first..size.min(LONGEST as u64)).filter(is_shown);
                list = place(&list, shown.map(|index| i128::from(index) * i128::from(stride)));
                list = list.filter(|_| size <= LONGEST as u64);
                stride = stride.checked_mul(size.try_into().ok()?)?;
            }
            (map, list)
        }
    };
    // Unrolling millions of blocks again and again would only slow the search.
    (list.is_some() || map.as_run().is_some() || map.size() > 1 << 32).then_some((map, list))
}

fuzz_target!(|input: (Type, [Number; 3])| {
    let (described, [extent, start, displacement]) = input;
    let Some((map, list)) = make(&described).filter(|(map, _)| map.size() > 0) else { return };
    let (extent, start) = (extent.get(), start.count());
    let view = map.to_view(displacement.count(), extent);
    let positions = start..start + (2 * map.size()).min(LONGEST as u64);
    let Some(reach) = map.reach(extent, &positions) else { return };
    let mut walked = Vec::new();
    let _ = map.walk::<()>(extent, positions.clone(), |at, len| {
        walked.extend((0..len).map(|index| i128::from(at) + i128::from(index)));
        ControlFlow::Continue(())
    });
    assert!(walked.iter().all(|&at| (reach.start.into()..reach.end.into()).contains(&at)));
    assert!(view.is_none() || walked.is_sorted_by(|one, next| one < next));
    if let Some(list) = list {
        let size = list.len() as u64;
        let offset =
            |at: u64| i128::from(at / size) * i128::from(extent) + list[(at % size) as usize];
        assert_eq!((map.size(), walked), (size, positions.map(offset).collect()));
        assert_eq!(map.goes_forward(), list.is_sorted_by(|one, next| one < next));
    }
});
