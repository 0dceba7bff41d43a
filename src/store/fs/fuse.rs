//! A FUSE file system of which we know no more.

use super::driver::{Driver, GENERIC};

pub const FUSE: Driver = Driver {
    name: "a FUSE file system",
    magic: &[0x6573_5546],
    hidden_prefix: Some(".fuse_hidden"),
    confuses_files: true,
    read_directly: Some(|offset, buffer, read| read(offset, buffer)),
    has_layouts: false,
    may_have_write_back: true,
    ..GENERIC
};
