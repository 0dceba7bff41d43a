//! Puts a finished checkpoint in the place of the last one.

use std::fs;
use std::path::Path;

use sharedfp::File;

use crate::common::{OrAbort, abort};

/// Makes `file` durable, closes it, and only then renames it to `path`. Collective.
pub fn with(mut file: File, path: &Path) {
    let (partial, rank) = (file.path().to_owned(), file.rank());
    file.sync().or_abort();
    file.close().or_abort();
    if rank == 0
        && let Err(error) = fs::rename(&partial, path)
    {
        abort(format_args!("cannot rename {partial:?} to {path:?}: {error}"));
    }
}
