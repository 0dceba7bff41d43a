//! The serving side of a concentrator: files that a server has open for its clients.

use std::ffi::OsString;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::{Access, Creation, Identity, PlainFile};
use crate::context::server::{self, ObjectId, Procedure};
use crate::{Result, wire};

/// A file that a server has open.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Opened {
    pub object: u64,
    pub identity: Identity,
    pub is_new: u64,
}

/// Takes a path, an [`Access`] and a [`Creation`], and gives an [`Opened`].
pub struct Open;

impl Procedure for Open {
    fn run(id: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (path, access, creation): (OsString, Access, Creation) = wire::decode(input)?;
        let file = PlainFile::open(path.as_ref(), access, creation)?;
        let opened =
            Opened { object: id[1], identity: file.identity(), is_new: file.is_new().into() };
        server::object(id, || Ok(file))?;
        server::reply(output, |_| Ok(opened))
    }
}

/// A call of [`PlainFile`]. It gives a number, and data follows either that or the call.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum FileCall {
    Read(u64),
    Write(u64),
    Len,
    SetLen(u64),
    Preallocate(u64),
    SetPermissions,
    Publish,
    Sync,
    Remove,
    Close,
}

impl FileCall {
    pub fn apply(self, file: &PlainFile, data: &[u8], buffer: &mut [u8]) -> Result<u64> {
        match self {
            Self::Read(offset) => return file.read_at(offset, buffer).map(|read| read as u64),
            Self::Len => return file.len(),
            Self::Write(offset) => file.write_at(offset, data),
            Self::SetLen(len) => file.set_len(len),
            Self::Preallocate(len) => file.preallocate(len),
            Self::SetPermissions => file.set_permissions(&wire::decode(data)?),
            Self::Publish => file.publish(),
            Self::Sync => file.sync(),
            Self::Remove => file.remove(),
            Self::Close => file.close(),
        }
        .map(|()| 0)
    }
}

/// Room for any [`FileCall`], so that the data after it needs no copy.
pub type EncodedCall = [u8; 16];

impl Procedure for FileCall {
    fn run(id: ObjectId, input: &[u8], output: &mut [u8]) -> Result<()> {
        let (call, data) = server::split::<EncodedCall>(input)?;
        let file = server::object::<PlainFile>(id, || Err(wire::garbled()))?;
        let call = wire::decode(&call)?;
        let done = server::reply(output, |buffer| Self::apply(call, &file, data, buffer));
        match call {
            Self::Sync => file.invalidate(true),
            Self::Close => server::remove_object(id),
            _ => {}
        }
        done
    }
}

/// Lets this process be a concentrator.
pub fn register() {
    server::register::<Open>();
    server::register::<FileCall>();
}
