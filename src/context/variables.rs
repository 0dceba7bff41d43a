//! Environment variables, which fill in what a program's options leave unset.

use std::env;
use std::ffi::{OsStr, OsString};
use std::hash::Hash;
use std::os::unix::ffi::OsStrExt;
use std::sync::Once;

use mpi::topology::SimpleCommunicator;
use mpi::traits::Communicator;

use super::transport::Transport;
use super::{Call, Team};
use crate::error::say;
use crate::hash::fingerprint;
use crate::protocol::pointer::Strategy;
use crate::tunables::Tunables;
use crate::{Error, Result};

/// A setting in the environment. Spaces around a value, such as a script's stray `\r`, don't count,
/// and an empty one is unset.
#[derive(Debug)]
pub struct Variable<T> {
    /// The first that is set counts.
    pub names: &'static [&'static str],
    /// Gives `None` for a value that it does not take.
    pub parse: fn(&OsStr) -> Option<T>,
    /// What `parse` takes, for an error.
    pub expected: &'static str,
}

/// How ranks take turns at the shared pointer.
pub const STRATEGY: Variable<Strategy> = Variable {
    names: &["SHAREDFP_STRATEGY"],
    parse: |text| one_of(text, &[("auto", Strategy::Auto), ("queuelock", Strategy::QueueLock)]),
    expected: "one of: auto, queue-lock",
};
/// How ranks reach it.
pub const TRANSPORT: Variable<Transport> = Variable {
    names: &["SHAREDFP_TRANSPORT"],
    parse: |text| {
        use Transport::{Auto, Rma, Served, SharedMemory, SideFile};
        let usual = [("auto", Auto), ("sharedmemory", SharedMemory), ("rma", Rma)];
        one_of(text, &usual).or(one_of(text, &[("served", Served), ("sidefile", SideFile)]))
    },
    expected: "one of: auto, shared-memory, rma, served, side-file",
};
const PROGRESS_THREAD: Variable<bool> = Variable::switch(&["SHAREDFP_PROGRESS_THREAD"]);
pub(crate) const CLIENT_CACHES: Variable<bool> = Variable::switch(&["SHAREDFP_CLIENT_CACHES"]);
const FILE_LOCKS: Variable<bool> = Variable::switch(&["SHAREDFP_FILE_LOCKS"]);

/// Its list is parsed apart, so that an error can name the wrong item.
const TUNE: Variable<String> = Variable {
    names: &["SHAREDFP_TUNE"],
    parse: |text| text.to_str().map(str::to_owned),
    expected: "a list such as turn=10ms,chunk=1MiB",
};

/// All of ours, the drop-in's included.
const KNOWN: [&str; 11] = [
    STRATEGY.names[0],
    TRANSPORT.names[0],
    PROGRESS_THREAD.names[0],
    CLIENT_CACHES.names[0],
    FILE_LOCKS.names[0],
    TUNE.names[0],
    "SHAREDFP_SERVE",
    "SHAREDFP_BUFFERING",
    "SHAREDFP_STATS",
    "SHAREDFP_REPORT",
    "SHAREDFP_THREAD_MULTIPLE",
];

/// Has the job's first rank say once which variables only look like ours. MPI must be running. Not collective.
pub fn name_unknown_variables() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let names = env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
        let is_unknown = |name: &String| {
            name.to_ascii_uppercase().starts_with("SHAREDFP_") && !KNOWN.contains(&&**name)
        };
        for name in names.filter(is_unknown).filter(|_| SimpleCommunicator::world().rank() == 0) {
            let distance =
                |known: &&str| strsim::damerau_levenshtein(known, &name.to_ascii_uppercase());
            let nearest = KNOWN.into_iter().min_by_key(distance).filter(|it| distance(it) <= 4);
            let hint = nearest.map_or_else(
                || format!("ours are {}", KNOWN.join(", ")),
                |it| format!("did you mean {it}?"),
            );
            say(format_args!("{name} is set, but is no variable of ours; {hint}"));
        }
    });
}

/// What the `SHAREDFP_*` variables say, the same on every rank.
#[derive(Debug, Default)]
pub struct Variables {
    pub strategy: Option<Strategy>,
    pub transport: Option<Transport>,
    pub progress_thread: Option<bool>,
    pub file_locks: Option<bool>,
    pub client_caches: Option<bool>,
}

impl Variables {
    /// Whether this process has any.
    pub fn is_any_set() -> bool {
        let switches = [PROGRESS_THREAD, FILE_LOCKS, CLIENT_CACHES].map(|switch| switch.text());
        [STRATEGY.text(), TRANSPORT.text(), TUNE.text()]
            .iter()
            .chain(&switches)
            .any(Option::is_some)
    }

    /// It also gives the handle and the process their tunables. Collective.
    pub fn agree(team: &mut Team, call: Call) -> Result<Self> {
        if let Some(list) = TUNE.agree(team, call)? {
            let tunables = Tunables::parse(&list).map_err(|cause| {
                Error::invalid(format!("SHAREDFP_TUNE={list:?} is not understood: {cause}"))
                    .hint("without the variable, `sharedfp check` lists the tunables")
            })?;
            team.handle.tunables.get_or_init(|| tunables).adopt();
        }
        Ok(Self {
            strategy: STRATEGY.agree(team, call)?,
            transport: TRANSPORT.agree(team, call)?,
            progress_thread: PROGRESS_THREAD.agree(team, call)?,
            file_locks: FILE_LOCKS.agree(team, call)?,
            client_caches: CLIENT_CACHES.agree(team, call)?,
        })
    }
}

impl Variable<bool> {
    /// One that is on or off.
    pub const fn switch(names: &'static [&'static str]) -> Self {
        const ON: [(&str, bool); 3] = [("on", true), ("1", true), ("true", true)];
        const OFF: [(&str, bool); 3] = [("off", false), ("0", false), ("false", false)];
        let parse = |text: &OsStr| one_of(text, &ON).or(one_of(text, &OFF));
        Self { names, parse, expected: "one of: on, off, 1, 0, true, false" }
    }
}

impl<T: Hash> Variable<T> {
    /// What this process has set. Not collective.
    pub fn read(&self) -> Result<Option<T>> {
        self.parsed().map_err(|error| error.during("reading a variable", None))
    }

    fn parsed(&self) -> Result<Option<T>> {
        self.text().map(|(name, text)| self.value(name, &text)).transpose()
    }

    /// Collective. Launchers don't always pass variables to other hosts, so a rank that has it unset
    /// follows those that have it set.
    pub(crate) fn agree(&self, team: &mut Team, call: Call) -> Result<Option<T>> {
        let own = self.text().map(|(name, text)| (team.rank(), name.to_owned(), text));
        let Some((first, name, theirs)) = team.broadcast(call, own.clone())? else {
            return Ok(None);
        };
        let value = self.value(&name, &theirs).map_err(|error| error.on_rank(first))?;
        let compared = self.parsed().and_then(|parsed| match parsed.zip(own) {
            Some((parsed, (_, name, text))) if fingerprint(&parsed) != fingerprint(&value) => {
                let cause = format!("{name} is {text:?} there and {theirs:?} on rank {first}");
                Err(Error::invalid(cause).hint("set it alike on all ranks"))
            }
            _ => Ok(Some(value)),
        });
        team.agree(call, compared)
    }

    fn text(&self) -> Option<(&'static str, OsString)> {
        let set = self.names.iter().filter_map(|&name| Some((name, env::var_os(name)?)));
        set.map(|(name, text)| (name, OsStr::from_bytes(text.as_bytes().trim_ascii()).to_owned()))
            .find(|(_, text)| !text.is_empty())
    }

    /// What `text` means, or an error that calls the variable `name`.
    pub fn value(&self, name: &str, text: &OsStr) -> Result<T> {
        (self.parse)(text).ok_or_else(|| {
            Error::invalid(format!("{name}={text:?} is not understood"))
                .hint(format_args!("unset it, or use {}", self.expected))
        })
    }
}

/// Takes `QueueLock` and `queue_lock` for `queuelock`.
pub fn one_of<T: Copy>(text: &OsStr, values: &[(&str, T)]) -> Option<T> {
    let text = text.to_str().filter(|text| !text.starts_with('-'))?;
    let typed = text.replace(['-', '_'], "").to_ascii_lowercase();
    values.iter().find(|(name, _)| *name == typed).map(|&(_, value)| value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        for text in ["queue-lock", "QueueLock", "QUEUE_LOCK"] {
            assert_eq!(STRATEGY.value("S", text.as_ref()), Ok(Strategy::QueueLock));
        }
        for text in [&b"queue"[..], b"-", b"\xff"] {
            let error = STRATEGY.value("S", OsStr::from_bytes(text)).unwrap_err();
            assert!(error.to_string().ends_with("auto, queue-lock"));
        }
        let switches = ["ON", "1", "False", "-1"].map(|text| (FILE_LOCKS.parse)(text.as_ref()));
        assert_eq!(switches, [Some(true), Some(true), Some(false), None]);
    }
}
