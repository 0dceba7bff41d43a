//! Whole lines at the real end of a file that other jobs append to, and that any program may empty,
//! rename or remove.
//!
//! Where the file system appends atomically, a write can do. Elsewhere each write has a *turn*
//! under the [claim](super::claim), in which it asks the server for the end and publishes. So the file
//! never has a hole. A turn also *mends* a file, by adding its header or ending a killed job's last line.

use std::ops::Range;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use sharedfp_rma::Backoff;

use super::{Access, Claim, Coherence, FileSystem, Identity, PlainFile, Role};
use crate::Result;

/// A line that does not grow for this long is not in the middle of an atomic append.
const TORN_AFTER: Duration = Duration::from_millis(100);
/// Writes that follow each other within this time share one look at a file that is appended to
/// atomically.
const LOOK_EVERY: Duration = Duration::from_millis(1);
/// The same for the name on any other file system, where that takes several requests.
const LOOK_UP_EVERY: Duration = Duration::from_secs(1);

/// One rank's way to the end. It opens nothing until it is used.
#[derive(Debug)]
pub struct Appender {
    path: PathBuf,
    access: Access,
    /// The file that the opening has claimed.
    original: Identity,
    header: Box<[u8]>,
    is_atomic: bool,
    open: Option<Open>,
}

#[derive(Debug)]
struct Open {
    file: PlainFile,
    claim: Claim,
    looked_up: Instant,
}

impl Appender {
    /// For the path of `file`, whose hosts see at worst this `file_system`.
    pub fn new(file: &PlainFile, file_system: FileSystem, header: &[u8]) -> Self {
        let access = file.access();
        Self {
            path: file.path().into(),
            access,
            original: file.identity(),
            header: header.into(),
            is_atomic: file_system.appends_atomically
                && access.coherence != Coherence::AssumeCached,
            open: None,
        }
    }

    /// Whether an append costs less than handing its lines to another rank.
    pub fn is_local(&self) -> bool {
        self.is_atomic && self.original.file_system().is_local
    }

    /// Appends `lines`, unless that takes a turn. What is left of them is not in the file.
    pub fn try_append(&mut self, lines: &mut &[u8]) -> Result<()> {
        if !self.is_atomic || !self.header.is_empty() {
            return Ok(());
        }
        let is_known = self.open.as_ref().is_some_and(|it| it.looked_up.elapsed() < LOOK_EVERY);
        let (open, this) = self.follow_name()?;
        // Only the true offset keeps a write from raising the limit's signal.
        if !open.file.has_size_limit()
            && (is_known || this.lacking(&open.file, open.file.len()?)?.is_empty())
        {
            return this.write(&open.file, 0, lines);
        }
        Ok(())
    }

    /// Takes a turn to mend the file and to append `lines`. What is left of them is not in the file.
    pub fn append(&mut self, lines: &mut &[u8]) -> Result<()> {
        let appended = self.append_to_open(lines);
        if appended.is_err() && self.open.take().is_some_and(|it| it.file.has_lost_name()) {
            return self.append_to_open(lines);
        }
        appended
    }

    /// Runs `work` in a turn.
    pub fn in_turn<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _turn = self.follow_name()?.0.claim.take_turn()?;
        work()
    }

    /// The length, with all that has been published by now.
    pub fn len(&mut self) -> Result<u64> {
        let (Open { file, claim, .. }, _) = self.follow_name()?;
        let _turn = claim.take_turn()?;
        file.fetch_len()
    }

    /// Makes what this has appended durable.
    pub fn sync(&self) -> Result<()> {
        self.open.as_ref().map_or(Ok(()), |open| open.file.sync())
    }

    fn append_to_open(&mut self, lines: &mut &[u8]) -> Result<()> {
        let (Open { file, claim, .. }, this) = self.follow_name()?;
        let _turn = claim.take_turn()?;
        loop {
            let end = file.fetch_len()?;
            let (mut lacking, mut rest) = (this.lacking(file, end)?, *lines);
            let start = end + lacking.len() as u64;
            this.write(file, end, &mut lacking)?;
            let written = this.write(file, start, &mut rest);
            let len = (lines.len() - rest.len()) as u64;
            if written.is_err() || this.was_emptied_before(file, end..start, len) != Ok(true) {
                *lines = rest;
                return written;
            }
            file.truncate()?;
        }
    }

    /// Whether the `len` bytes that were to follow the `mending` now follow zeros, as a client that writes at an offset
    /// leaves them, or are all that the file has where the header belongs. A read that meets the emptying finds
    /// a zero, so a needless newline may be before them.
    fn was_emptied_before(&self, file: &PlainFile, mending: Range<u64>, len: u64) -> Result<bool> {
        let had_bytes = mending.start > 0;
        if had_bytes && !self.is_atomic && byte_before(file, mending.end)? == Some(0) {
            return Ok(true);
        } else if self.header.is_empty() && mending.is_empty() {
            return Ok(false);
        }
        let left = file.fetch_len()?;
        Ok(left == len || had_bytes && left == mending.end - mending.start + len)
    }

    /// What must come before a line at `end`.
    fn lacking(&self, file: &PlainFile, end: u64) -> Result<&[u8]> {
        if end == 0 {
            return Ok(&self.header);
        } else if !is_within_line(file, end)? {
            return Ok(b"");
        }
        let has_grown = |backoff: &Backoff| match file.len() {
            Ok(len) if len == end && backoff.waited() < TORN_AFTER => None,
            len => Some(len.map(|len| len != end)),
        };
        let is_growing = self.is_atomic && Backoff::new().repeat(has_grown, Backoff::pause)?;
        Ok(if is_growing { b"" } else { b"\n" })
    }

    /// Writes at the `end`, and publishes. After a failure it takes back all but whole lines.
    fn write(&self, file: &PlainFile, end: u64, lines: &mut &[u8]) -> Result<()> {
        let all = *lines;
        // The parts of a longer direct write may land in any order.
        let longest = match file.identity().file_system().writes_directly {
            true => file.stripes().size as usize,
            false => usize::MAX,
        };
        let mut parts = all.chunks(longest).scan(end, |next, part| {
            *next += part.len() as u64;
            Some((*next - part.len() as u64, part))
        });
        let written = parts.try_for_each(|(at, part)| file.write_at(at, part));
        let Err(error) = written.and_then(|()| file.publish()) else {
            *lines = &[];
            return Ok(());
        };
        if self.is_atomic {
            let done = &all[..error.unfilled().map_or(0, |it| it.start - end) as usize];
            let whole = memchr::memrchr(b'\n', done).map_or(0, |at| at + 1);
            *lines = &all[whole..];
            _ = take_back(file, &done[whole..]);
        } else if file.fetch_len().is_ok_and(|len| len > end) {
            _ = file.set_len(end).and_then(|()| file.publish());
        }
        Err(error.leaving_only(0..0))
    }

    /// The file that has the name now, which is made if need be. While that cannot be had, lines go on
    /// to a file that was renamed.
    fn follow_name(&mut self) -> Result<(&Open, &Self)> {
        let every = if self.is_atomic { LOOK_EVERY } else { LOOK_UP_EVERY };
        let open = match self.open.take() {
            None => self.open_path()?,
            Some(open) if open.looked_up.elapsed() < every => open,
            Some(open) => match open.file.has_lost_name().then(|| self.open_path()) {
                Some(Ok(new)) => new,
                Some(Err(error)) if open.file.was_removed() => return Err(error),
                _ => Open { looked_up: Instant::now(), ..open },
            },
        };
        self.open = Some(open);
        Ok((self.open.as_ref().expect("it has just been set"), self))
    }

    fn open_path(&self) -> Result<Open> {
        let file = PlainFile::open_to_append(&self.path, self.access, self.is_atomic)?;
        let is_claimed = !file.identity().differs_from(self.original);
        let claim = Claim::new(&file, if is_claimed { Role::Logger } else { Role::AppenderOrLog })?;
        if !is_claimed {
            claim.share_end()?;
        }
        Ok(Open { file, claim, looked_up: Instant::now() })
    }
}

/// Whether the line before `end` lacks its newline, as after a kill.
pub fn is_within_line(file: &PlainFile, end: u64) -> Result<bool> {
    Ok(byte_before(file, end)?.is_some_and(|last| last != b'\n'))
}

/// `None` if there is none, or it may not be read.
fn byte_before(file: &PlainFile, end: u64) -> Result<Option<u8>> {
    let mut byte = [0];
    let has_any = end > 0 && file.can_read() && file.read_at(end - 1, &mut byte)? == 1;
    Ok(has_any.then_some(byte[0]))
}

/// Cuts `fragment` off, if the file still ends with it.
fn take_back(file: &PlainFile, fragment: &[u8]) -> Result<()> {
    let (start, mut tail) =
        (file.len()?.saturating_sub(fragment.len() as u64), vec![0; fragment.len()]);
    file.read_at(start, &mut tail)?;
    if !fragment.is_empty() && tail == fragment { file.set_len(start) } else { Ok(()) }
}
