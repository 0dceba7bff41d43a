//! The `SHAREDFP_*` variables, which fill in what a program's options leave unset.

use std::env;
use std::ffi::OsStr;

use crate::team::{Call, Team};
use crate::{Error, Result, Strategy, Transport};

struct Variable<T: 'static> {
    name: &'static str,
    values: &'static [(&'static str, T)],
}

const STRATEGY: Variable<Strategy> = Variable {
    name: "SHAREDFP_STRATEGY",
    values: &[("auto", Strategy::Auto), ("queue-lock", Strategy::QueueLock)],
};
const TRANSPORT: Variable<Transport> = Variable {
    name: "SHAREDFP_TRANSPORT",
    values: &[
        ("auto", Transport::Auto),
        ("shared-memory", Transport::SharedMemory),
        ("rma", Transport::Rma),
        ("served", Transport::Served),
    ],
};
const PROGRESS_THREAD: Variable<bool> =
    Variable { name: "SHAREDFP_PROGRESS_THREAD", values: SWITCH };
const FILE_LOCKS: Variable<bool> = Variable { name: "SHAREDFP_FILE_LOCKS", values: SWITCH };

const SWITCH: &[(&str, bool)] =
    &[("on", true), ("off", false), ("1", true), ("0", false), ("true", true), ("false", false)];

/// What the variables say, the same on every rank.
#[derive(Debug)]
pub struct Variables {
    pub strategy: Option<Strategy>,
    pub transport: Option<Transport>,
    pub progress_thread: Option<bool>,
    pub file_locks: Option<bool>,
}

/// One rank's setting of a variable: 0 for unset, or else 1 more than the value's index.
type Choice = u8;

impl Variables {
    /// Collective. Launchers don't always pass variables to other hosts, so a rank that has one
    /// unset follows those that have it set.
    pub fn agree(team: &mut Team, call: Call) -> Result<Self> {
        let read = || {
            Ok([STRATEGY.read()?, TRANSPORT.read()?, PROGRESS_THREAD.read()?, FILE_LOCKS.read()?])
        };
        let own = team.agree(call, read())?;
        let all = team.comm().all_gather(own)?;
        let column = |index: usize| all.iter().map(move |choices| choices[index]);
        Ok(Self {
            strategy: STRATEGY.settle(column(0))?,
            transport: TRANSPORT.settle(column(1))?,
            progress_thread: PROGRESS_THREAD.settle(column(2))?,
            file_locks: FILE_LOCKS.settle(column(3))?,
        })
    }
}

impl<T: Copy + PartialEq> Variable<T> {
    fn read(&self) -> Result<Choice> {
        self.parse(&env::var_os(self.name).unwrap_or_default())
    }

    /// Takes `QueueLock` and `queue_lock` for `queue-lock`, and a script's stray `\r`.
    fn parse(&self, text: &OsStr) -> Result<Choice> {
        let plain = |text: &str| text.replace(['-', '_'], "").to_ascii_lowercase();
        let typed = text.to_string_lossy();
        if typed.trim().is_empty() {
            return Ok(0);
        }
        let typed = plain(typed.trim());
        let found = (1..).zip(self.values).find(|(_, (name, _))| plain(name) == typed);
        found.map(|(choice, _)| choice).ok_or_else(|| {
            let names: Vec<_> = self.values.iter().map(|(name, _)| *name).collect();
            Error::invalid(format!("{}={text:?} is not understood", self.name))
                .cure(format_args!("unset it, or use one of: {}", names.join(", ")))
        })
    }

    fn settle(&self, choices: impl Iterator<Item = Choice>) -> Result<Option<T>> {
        let mut set = choices.enumerate().filter_map(|(rank, choice)| {
            Some((rank, self.values.get(usize::from(choice.checked_sub(1)?))?))
        });
        let Some((first, &(name, value))) = set.next() else { return Ok(None) };
        match set.find(|(_, theirs)| theirs.1 != value) {
            None => Ok(Some(value)),
            Some((rank, (theirs, _))) => {
                let cause = format!("{} is {theirs} there and {name} on rank {first}", self.name);
                Err(Error::invalid(cause).cure("set it alike on all ranks").on_rank(rank))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    fn strategy(texts: &[&[u8]]) -> Result<Option<Strategy>> {
        let choices = texts.iter().map(|text| STRATEGY.parse(OsStr::from_bytes(text)));
        STRATEGY.settle(choices.collect::<Result<Vec<_>>>()?.into_iter())
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        for text in ["queue-lock", "QueueLock", "QUEUE_LOCK", " queue-lock\r"] {
            assert_eq!(strategy(&[text.as_bytes()]), Ok(Some(Strategy::QueueLock)));
        }
        assert_eq!(strategy(&[b"", b" "]), Ok(None));
        for text in [&b"queue"[..], b"-", b"\xff"] {
            assert!(strategy(&[text]).unwrap_err().to_string().ends_with("auto, queue-lock"));
        }
    }

    #[test]
    fn unset_ranks_follow_and_contradictions_fail() {
        assert_eq!(strategy(&[b"", b"auto", b""]), Ok(Some(Strategy::Auto)));
        assert_eq!(strategy(&[b"auto", b"", b"queue-lock"]).unwrap_err().rank(), Some(2));
        assert_eq!(FILE_LOCKS.settle([1, 3].into_iter()), Ok(Some(true)));
    }
}
