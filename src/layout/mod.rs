//! Arithmetic on where bytes are: offsets, views, ids and stripes. Nothing here waits or does I/O.

pub mod cutter;
mod image;
mod items;
mod list;
mod offset;
mod owners;
mod radix;
mod striping;
#[cfg(feature = "drop-in")]
mod type_map;
mod view;

pub use self::image::Image;
pub use self::items::{Items, SortedItems};
pub use self::list::{Amount, Cursor, Extent, List, Shown};
pub use self::offset::{MAX_OFFSET, end_of, end_within, seek_target};
pub use self::owners::Owners;
pub use self::striping::{Piece, Striping};
#[cfg(feature = "drop-in")]
pub use self::type_map::{Axis, Part, TypeMap};
pub use self::view::{Order, Run, View, copy_short};
