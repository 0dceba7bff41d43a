//! Opening a file that another job may be replacing.

use std::io::ErrorKind;

use rustix::io::Errno;

use crate::Result;
use crate::context::{Call, Team};
use crate::store::PlainFile;
use crate::store::join::First;

/// How often an opening starts again because a commit came between its steps.
const RETRIES: usize = 16;
/// How often it does so on a mere suspicion, since something may be missing for good.
const RETRIES_IF_MISSING: usize = 3;

/// Once all ranks are `ready`, has rank 0 `open` a file, and all go on with the `rest` of the opening.
/// If that fails and the name has passed to another file meanwhile, it starts again. `rest` takes the
/// file only if it succeeds. Collective.
pub fn retry_if_replaced<T>(
    team: &mut Team,
    ready: Result<()>,
    mut open: impl FnMut() -> Result<PlainFile>,
    mut rest: impl FnMut(&mut Team, &mut First) -> Result<T>,
) -> Result<T> {
    let mut retries = 0;
    loop {
        let mut file = None;
        let identity =
            team.announce(Call::Open, ready.clone(), || Ok(file.insert(open()?).identity()));
        let mut first =
            identity.map(|identity| First { file, identity, may_retry: retries < RETRIES });
        let error = match first.as_mut().map_err(|it| it.clone()).and_then(|it| rest(team, it)) {
            Err(error) if retries < RETRIES => error,
            opened => return opened,
        };
        // A commit that fails takes the name away too, and then gives it back to the same file. And a
        // client may take the name for an earlier file's for a moment.
        let was_hidden = |file: &PlainFile| {
            error.kind() == ErrorKind::NotFound
                && retries < RETRIES_IF_MISSING
                && !file.is_new()
                && file.has_client_cache()
        };
        // A server frees a replaced file at once, so any step after a look-up may find it gone.
        // The error's kind would not do: a refresh that has timed out has that too.
        let was_replaced = error.raw_os_error() == Some(Errno::STALE.raw_os_error())
            || first
                .ok()
                .and_then(|it| it.file)
                .is_some_and(|it| was_hidden(&it) || it.was_replaced());
        if team.count(Call::Open, was_replaced).unwrap_or(0) == 0 {
            return Err(error);
        }
        retries += 1;
    }
}
