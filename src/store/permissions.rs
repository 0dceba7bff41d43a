use std::fs::{self, File, Metadata};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const ACL: &str = "system.posix_acl_access";
/// The most that Linux takes for an attribute.
const LONGEST_ACL: usize = 64 << 10;

/// Who may use a file, to be passed on to one that takes its place.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Permissions {
    mode: u32,
    owner: u32,
    group: u32,
    acl: Option<Vec<u8>>,
}

impl Permissions {
    pub fn of(path: &Path, metadata: &Metadata) -> Self {
        let mut acl = vec![0; LONGEST_ACL];
        let acl = getxattr(path, ACL, &mut acl[..]).ok().map(|len| acl[..len].to_vec());
        Self { mode: metadata.mode() & 0o777, owner: metadata.uid(), group: metadata.gid(), acl }
    }

    /// For a file that all ranks have yet to open.
    pub fn open_to_owner(self) -> Self {
        Self { mode: self.mode | 0o600, ..self }
    }

    /// Only root can give a file away, and others can give it only to a group of their own. Where the
    /// group differs for that reason, it gets no more than everybody does.
    pub fn apply(&self, file: &File) -> Result<()> {
        let has = file.metadata().map_err(Error::os)?;
        let has_group = has.gid() == self.group || fchown(file, None, Some(self.group)).is_ok();
        let is_faithful = has_group
            && self
                .acl
                .as_ref()
                .is_none_or(|it| fsetxattr(file, ACL, it, XattrFlags::empty()).is_ok());
        if self.acl.is_none() {
            // The folder may have passed one on.
            let _ = fremovexattr(file, ACL);
        }
        let mode = if is_faithful { self.mode } else { self.mode & (0o707 | self.mode << 3) };
        // A file system that has one mode for all files refuses even that.
        if has.mode() & 0o777 != mode || self.acl.is_some() {
            file.set_permissions(fs::Permissions::from_mode(mode)).map_err(Error::os)?;
        }
        if has.uid() != self.owner {
            let _ = fchown(file, Some(self.owner), None);
        }
        Ok(())
    }
}
