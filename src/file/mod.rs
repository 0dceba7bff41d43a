//! The file: what it is made of in [`handle`], and each family of calls in a module of its own.

#[cfg(feature = "drop-in")]
mod bare;
mod batch;
mod chunks;
mod collective;
mod commit;
mod description;
mod exact;
mod guard;
mod handle;
mod indexed;
mod individual;
mod length;
mod lifecycle;
mod log_sink;
mod metadata;
mod nonblocking;
mod open;
mod options;
mod ordered;
mod ordered_writer;
mod own_pointer;
mod placement;
mod ranges;
mod record;
mod request;
mod resume;
mod sequence;
mod shared;
mod tuning;

mod transfer;
mod views;

pub use self::batch::BatchWriter;
pub use self::chunks::{Chunk, Chunks, Input};
pub use self::description::Description;
pub use self::guard::PointerGuard;
pub use self::handle::File;
pub use self::log_sink::LogSink;
pub use self::metadata::MetadataCache;
pub use self::options::OpenOptions;
pub use self::ordered_writer::OrderedWriter;

pub use self::request::{BufferResult, Request};
pub use self::shared::SharedWriter;
pub use self::transfer::Transfer;
