//! One subfile, which a rank has open itself or reaches through its concentrator.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::concentrator::{EncodedCall, FileCall, Open, Opened};
use super::fs::Backlog;
use super::{Access, Coherence, Creation, FileSystem, PlainFile};
use crate::context::server::Client;
use crate::hash::unique_number;
use crate::protocol::fabric::Payload;
use crate::{Result, wire};

/// The most data in one message. A thread has one request in flight, so this bounds the memory,
/// and its writes land in the order in which it made them.
const LONGEST_MESSAGE: usize = 256 << 10;

/// Its errors name it.
#[derive(Debug)]
pub enum Subfile {
    Direct(PlainFile),
    Remote(RemoteFile),
}

/// A file that a concentrator has open.
#[derive(Debug, Clone)]
pub struct RemoteFile {
    pub concentrator: Client,
    pub opened: Opened,
    pub path: PathBuf,
    /// This rank's writes that may still be in the cache of the concentrator's host.
    unpublished: Arc<Backlog>,
}

impl RemoteFile {
    pub fn new(concentrator: Client, opened: Opened, path: PathBuf) -> Self {
        Self { concentrator, opened, path, unpublished: Arc::default() }
    }

    /// Has `concentrator` open `path`, which is absolute. It stays open there until one rank closes it.
    pub fn open(
        concentrator: &Client,
        path: &Path,
        access: Access,
        creation: Creation,
    ) -> Result<Self> {
        let request = wire::encode(&(path.as_os_str(), access, creation));
        let payload = Payload { input: bytemuck::cast_slice(&request), output: &mut [] };
        let opened = concentrator.call::<Open, _>(unique_number(), (), payload)?;
        Ok(Self::new(concentrator.clone(), opened, path.into()))
    }

    pub fn file_system(&self) -> FileSystem {
        self.opened.identity.file_system()
    }
}

impl Subfile {
    pub fn path(&self) -> &Path {
        match self {
            Self::Direct(file) => file.path(),
            Self::Remote(file) => &file.path,
        }
    }

    pub fn is_new(&self) -> bool {
        match self {
            Self::Direct(file) => file.is_new(),
            Self::Remote(file) => file.opened.is_new != 0,
        }
    }

    pub fn direct(&self) -> Option<&PlainFile> {
        if let Self::Direct(file) = self { Some(file) } else { None }
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        if self.direct().is_some() {
            return self.call(FileCall::Read(offset), &[], buffer).map(|read| read as usize);
        }
        let (mut part, mut done) = (vec![0; buffer.len().min(LONGEST_MESSAGE)], 0);
        while done < buffer.len() {
            // A reply is always whole, and must not touch the buffer past the end of the file.
            part.truncate(buffer.len() - done);
            let read = self.call(FileCall::Read(offset + done as u64), &[], &mut part)? as usize;
            buffer[done..][..read].copy_from_slice(&part[..read]);
            done += read;
            if read < part.len() {
                break;
            }
        }
        Ok(done)
    }

    pub fn write_at(&self, offset: u64, data: &[u8]) -> Result<()> {
        let longest = if self.direct().is_some() { data.len().max(1) } else { LONGEST_MESSAGE };
        let mut parts = data.chunks(longest).zip((offset..).step_by(longest));
        let written = parts.try_for_each(|(part, offset)| {
            self.call(FileCall::Write(offset), part, &mut []).map(drop)
        });
        if let Self::Remote(file) = self
            && file.file_system().is_incoherent(Coherence::Detect)
        {
            file.unpublished.add();
        }
        written
    }

    /// Has the concentrator, if there is one, send this rank's writes to the server.
    pub fn publish_remote(&self) -> Result<()> {
        let Self::Remote(file) = self else { return Ok(()) };
        file.unpublished.clear(|| self.run(FileCall::Publish))
    }

    pub fn len(&self) -> Result<u64> {
        self.call(FileCall::Len, &[], &mut [])
    }

    /// Makes a call that has no data. `Close` closes a concentrator's file for all ranks.
    pub fn run(&self, call: FileCall) -> Result<()> {
        self.call(call, &[], &mut []).map(drop)
    }

    pub fn call(&self, call: FileCall, input: &[u8], output: &mut [u8]) -> Result<u64> {
        match self {
            Self::Direct(file) => call.apply(file, input, output),
            Self::Remote(RemoteFile { concentrator, opened, .. }) => {
                let call: EncodedCall = wire::encode_short(&call);
                concentrator.call::<FileCall, _>(opened.object, call, Payload { input, output })
            }
        }
        .map_err(|error| error.about(self.path()))
    }
}
