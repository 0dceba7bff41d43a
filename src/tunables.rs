//! The pauses and sizes whose best value depends on the machine, in one table. docs/tuning.md shows it.
//!
//! Ranks must agree on the sizes and counts that shape a call, so a handle keeps those of its
//! opening, and they are read by [`Number::of`]. The rest only pace one process.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use sharedfp_rma::Backoff;

const US: u64 = 1000;
const MS: u64 = 1000 * US;
const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;

macro_rules! table {
    ($($constant:ident: $kind:ident $name:literal $unit:ident $default:expr, $least:expr, $most:expr, $reason:literal;)*) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Index { $($constant,)* }
        $(pub const $constant: $kind = $kind(Index::$constant as usize);)*
        const ROWS: &[Row] = &[$(Row {
            name: $name, unit: Unit::$unit, default: $default, least: $least, most: $most, reason: $reason,
        },)*];
        /// This process's.
        static VALUES: [AtomicU64; ROWS.len()] = [$(AtomicU64::new($default),)*];
    };
}

table! {
    SPIN: Time "spin" Nanoseconds 4 * US, US, 10 * MS,
        "A wait spins this long, which outlasts a small write. With a core for each rank, more does no harm.";
    YIELD: Time "yield" Nanoseconds 2 * MS, 0, 60_000 * MS,
        "After spinning, a wait yields until it is this old, so that the awaited rank can have the core.";
    SLEEP: Time "sleep" Nanoseconds MS, US, 10 * MS,
        "After yielding, a wait sleeps a sixteenth of its age at a time, and at most this.";
    SERVER_ALERT: Time "server-alert" Nanoseconds 2 * MS, 100 * US, 60_000 * MS,
        "A server polls at its fastest for this long after a request, since requests come in trains.";
    SERVER_BUSY_NAP: Time "server-busy-nap" Nanoseconds 50 * US, US, 10 * MS,
        "An alert server's nap if its core computes. Where waking is cheap, a shorter one answers sooner.";
    SERVER_SLOW_YIELD: Time "server-slow-yield" Nanoseconds 80 * US, US, 100 * MS,
        "Two yields of this length show that a server's core computes. A system call is shorter.";
    SERVER_NAP: Time "server-nap" Nanoseconds 400 * US, US, 100 * MS,
        "A server's shortest nap once it is not alert. Naps then grow to a 64th of the silence.";
    SERVER_IDLE_NAP: Time "server-idle-nap" Nanoseconds 2 * MS, US, 100 * MS,
        "A server's longest nap, with which it takes under 2% of a core where waking takes 30 µs.";
    SERVER_SOCKET_NAP: Time "server-socket-nap" Nanoseconds 5 * MS, US, 100 * MS,
        "A server's nap while TCP wakes it for requests. Past the kernel's next tick, a timer is cheap to set.";
    DEADLOCK_SEARCH: Time "deadlock-search" Nanoseconds 20 * MS, MS, 3_600_000 * MS,
        "A wait this long starts to look for a deadlock, which takes messages.";
    LOCK_TRY: Time "lock-try" Nanoseconds 2 * US, 0, 10 * MS,
        "On one node, a lock is tried this long before queueing. A hand-over costs about as much.";
    POINTER_TRY: Time "pointer-try" Nanoseconds 500 * US, 0, 100 * MS,
        "On one node, the pointer's queue lock is tried this long: time to schedule some dozens of ranks that lack cores.";
    COHORT_TURNS: Number "cohort-turns" Count 64, 1, 1 << 20,
        "How often a node takes a cohort lock once another waits. That hides a hand-over's three round trips.";
    COHORT_PAUSE: Time "cohort-pause" Nanoseconds 4 * US, 0, MS,
        "A node waits this long for each time that it last took one, so that busy nodes get equal shifts.";
    GROUP_TRY: Time "group-try" Nanoseconds 4 * MS, 100 * US, 1000 * MS,
        "A group of keys on several nodes first waits this long before it lets go. Most queues are shorter.";
    CONTENTION_GAP: Time "contention-gap" Nanoseconds 400, 0, MS,
        "Buffered calls closer than this mostly wait for the pointer's cache line.";
    CONTENTION_PAUSE: Time "contention-pause" Nanoseconds 10 * US, US, MS,
        "A rank with such close calls pauses this long, while that measures faster, so that another runs alone.";
    BURST: Number "burst" Count 16, 2, 1 << 30,
        "After this many remote calls back to back, a node borrows the pointer, which costs about as much.";
    TURN: Time "turn" Nanoseconds 5 * MS, 0, 1000 * MS,
        "A busy node keeps the pointer this long once another is next. It about fills the buffer.";
    UNCONTENDED: Time "uncontended" Nanoseconds 20 * MS, 0, 60_000 * MS,
        "A node that alone moves the pointer this long borrows it. A rank can lose its core for less.";
    BUFFER: Number "buffer" Bytes 8 * MIB, 2 * MIB, 256 * MIB,
        "The default `buffer_size` less three times `chunk` for each rank. Only several nodes use it all, to hide hand-overs.";
    CHUNK: Number "chunk" Bytes 256 * KIB, 4 * KIB, 16 * MIB,
        "The buffer's longest write, rounded down to a power of two. It fits a core's cache.";
    FLUSH_AFTER: Time "flush-after" Nanoseconds 250 * MS, MS, 3_600_000 * MS,
        "The timer writes bytes at its first tick after this, and gathered ones wait twice. A kill loses more if it is longer.";
    FORWARD: Number "forward" Bytes 16 * KIB, 64, 4 * MIB,
        "A longer record is written by its own host, which is faster than sending it to another.";
    READ_AHEAD: Number "read-ahead" Bytes 128 * KIB, 4 * KIB, 16 * MIB,
        "The most that a rank reads ahead, for reads of up to a 32nd of it. It fits a core's cache.";
    ORDERED_PIECE: Number "ordered-piece" Bytes 4 * KIB, 64, MIB,
        "A node joins ordered pieces of up to this length. A longer one repays its own system call.";
    ORDERED_STEP: Number "ordered-step" Bytes 4 * KIB, 0, MIB,
        "Rank 0 buffers an ordered call of up to this length, whose time is latency and not bandwidth.";
    ORDERED_RUN: Number "ordered-run" Bytes 512 * KIB, 4 * KIB, 1024 * MIB,
        "Nodes take turns to buffer this much of longer ordered calls, which hides a hand-over.";
    ORDERED_WRITERS: Number "ordered-writers" Count 16, 2, 1 << 10,
        "Up to this many nodes write such runs at once. More add nothing to what one link takes in.";
    BATCH: Number "batch" Bytes MIB, 64, 1024 * MIB,
        "A `BatchWriter`'s default across nodes. It hides a round trip and a request to the file system.";
    LOCAL_BATCH: Number "local-batch" Bytes 64 * KIB, 64, 1024 * MIB,
        "A `BatchWriter`'s default on one node, where it hides a system call.";
    LOG_BATCH: Number "log-batch" Bytes 256 * KIB, 64, MIB,
        "A `LogSink` writes this much without waiting for its timer. It fits a core's cache.";
    APPEND_WAIT: Time "append-wait" Nanoseconds 10_000 * MS, 100 * MS, 3_600_000 * MS,
        "Opening to append waits this long for another opening to become a log. A large job's takes seconds.";
    RESUME_EVERY: Time "resume-every" Nanoseconds 3000 * MS, 100 * MS, 86_400_000 * MS,
        "A pipeline that can resume notes its progress this often, for which each rank syncs the output.";
    WRITE_OUT: Number "write-out" Bytes MIB, 4 * KIB, 8 * MIB,
        "What a rank of an `OrderedWriter` collects before the ranks meet. It hides that meeting.";
    SHORTEST_RUN: Number "shortest-run" Bytes 256 * KIB, 1, 4 * MIB,
        "Less of an `OrderedWriter`'s records is not worth another aggregator's messages and write.";
    LONG_RECORD: Number "long-record" Bytes 64 * KIB, 64, 1024 * MIB,
        "From this mean length such records skip the aggregators, which is faster.";
    AGGREGATORS: Number "aggregators-per-node" Count 4, 1, 1 << 10,
        "The default of `aggregators` for each node. One process seldom fills a link.";
    LOCAL_COLLECTIVE_BUFFER: Number "local-collective-buffer" Bytes MIB, 8 * KIB, 1024 * MIB,
        "The default of `collective_buffer` on a local disk. It fits a core's cache.";
    COLLECTIVE_BUFFER: Number "collective-buffer" Bytes 4 * MIB, 8 * KIB, 1024 * MIB,
        "The default of `collective_buffer` elsewhere, where fewer trips over the network count for more.";
    SEND_WINDOW: Number "send-window" Bytes 256 * KIB, 1, 1024 * MIB,
        "An exchange starts no further send while this much is on its way. More overflows a link's queue.";
    SMALL_PIECE: Number "small-piece" Bytes 16 * KIB, 0, MIB,
        "Rank 0 makes a collective transfer for ranks with up to this much, which saves a meeting of all ranks.";
    SMALL_CALL: Number "small-call" Bytes 128 * KIB, 0, 16 * MIB,
        "Rank 0 moves up to this much in one such transfer, beyond which the copies cost more than that meeting.";
    LONG_BLOCK: Number "long-block" Bytes 256 * KIB, 1, 1024 * MIB,
        "From this length each rank moves its own blocks, which is faster than through an aggregator.";
    REMOTE_CALL: Number "remote-call" Bytes 32 * KIB, 1, 16 * MIB,
        "A request to a shared file system costs as much as moving this, so narrower holes are read or filled.";
    LOCAL_CALL: Number "local-call" Bytes 4 * KIB, 2, 16 * MIB,
        "A read from a local disk costs as much as moving this. Filling a hole moves it twice, so half as much counts.";
}

/// A length of time.
#[derive(Debug, Clone, Copy)]
pub struct Time(usize);

impl Time {
    #[inline]
    pub fn get(self) -> Duration {
        Duration::from_nanos(VALUES[self.0].load(Relaxed))
    }
}

/// A count, or a length in bytes.
#[derive(Debug, Clone, Copy)]
pub struct Number(usize);

impl Number {
    /// This process's, for a choice that no other rank depends on.
    #[inline]
    pub fn get(self) -> usize {
        VALUES[self.0].load(Relaxed) as usize
    }

    #[inline]
    pub fn of(self, agreed: &Tunables) -> usize {
        agreed.0[self.0] as usize
    }
}

/// A value for each row of the table.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Tunables([u64; ROWS.len()]);

impl Tunables {
    pub const DEFAULT: Self = {
        let (mut values, mut index) = ([0; ROWS.len()], 0);
        while index < ROWS.len() {
            values[index] = ROWS[index].default;
            index += 1;
        }
        Self(values)
    };

    /// Takes a list such as `turn=10ms,chunk=1MiB`, or tells what is wrong with it.
    pub fn parse(list: &str) -> Result<Self, String> {
        let mut values = Self::DEFAULT;
        for setting in list.split([',', ';', '\n']).map(str::trim).filter(|it| !it.is_empty()) {
            let (name, text) =
                setting.split_once('=').ok_or_else(|| format!("{setting:?} has no `=`"))?;
            let name = name.trim().to_ascii_lowercase().replace('_', "-");
            let index =
                ROWS.iter().position(|row| row.name == name).ok_or_else(|| unknown(&name))?;
            let (Row { unit, default, least, most, .. }, text) = (ROWS[index], text.trim());
            if text.contains('=') {
                return Err(format!("{setting:?} lacks a comma between its items"));
            }
            let value = unit.parse(text).ok_or_else(|| {
                format!("{name} takes a value such as {}, not {text:?}", unit.text(default))
            })?;
            if !(least..=most).contains(&value) {
                return Err(format!("{name} takes {} to {}", unit.text(least), unit.text(most)));
            }
            values.0[index] = value;
        }
        Ok(values)
    }

    /// Makes them this process's.
    pub fn adopt(&self) {
        VALUES.iter().zip(self.0).for_each(|(own, value)| own.store(value, Relaxed));
        Backoff::set_pace([SPIN, YIELD, SLEEP].map(Time::get));
    }
}

fn unknown(name: &str) -> String {
    let alike = ROWS.iter().map(|row| (strsim::jaro_winkler(row.name, name), row.name));
    match alike.filter(|it| it.0 > 0.8).max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((_, nearest)) => format!("{name:?} is no tunable, and the nearest is {nearest}"),
        None => format!("{name:?} is no tunable"),
    }
}

#[derive(Debug, Clone, Copy)]
struct Row {
    name: &'static str,
    unit: Unit,
    default: u64,
    least: u64,
    most: u64,
    reason: &'static str,
}

#[derive(Debug, Clone, Copy)]
enum Unit {
    Nanoseconds,
    Bytes,
    Count,
}

impl Unit {
    fn parse(self, text: &str) -> Option<u64> {
        match self {
            Self::Nanoseconds => {
                humantime::parse_duration(&text.to_lowercase()).ok()?.as_nanos().try_into().ok()
            }
            Self::Bytes => parse_size::Config::new().with_binary().parse_size(text).ok(),
            Self::Count => text.parse().ok(),
        }
    }

    /// As `parse` takes it.
    fn text(self, value: u64) -> String {
        let units: &[_] = match self {
            _ if value == 0 => &[],
            Self::Nanoseconds => &[(1, "ns"), (US, "us"), (MS, "ms"), (1000 * MS, "s")],
            Self::Bytes => &[(1, "B"), (KIB, "KiB"), (MIB, "MiB")],
            Self::Count => &[],
        };
        let (size, name) = units.iter().rfind(|it| value.is_multiple_of(it.0)).unwrap_or(&(1, ""));
        format!("{}{name}", value / size)
    }
}

/// One of the [`tunables`]. Its text is as `SHAREDFP_TUNE` takes it, such as `turn=5ms`. No call is
/// collective.
#[derive(Debug, Clone, Copy)]
pub struct Tunable {
    row: &'static Row,
    value: u64,
}

impl Tunable {
    /// Its name in `SHAREDFP_TUNE`.
    pub fn name(&self) -> &'static str {
        self.row.name
    }

    /// Its value, with the unit.
    pub fn value(&self) -> String {
        self.row.unit.text(self.value)
    }

    /// Its value unless it is set.
    pub fn default_value(&self) -> String {
        self.row.unit.text(self.row.default)
    }

    /// What it does, and why that is the default.
    pub fn reason(&self) -> &'static str {
        self.row.reason
    }
}

impl fmt::Display for Tunable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.name(), self.value())
    }
}

/// The pauses and sizes that a site can set, as this process has them since it last opened a file or
/// made a lock. Not collective.
///
#[doc = include_str!("../docs/tuning.md")]
pub fn tunables() -> impl Iterator<Item = Tunable> {
    ROWS.iter().zip(&VALUES).map(|(row, value)| Tunable { row, value: value.load(Relaxed) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_the_table() {
        let line = |Row { name, unit, default, least, most, reason }: &Row| {
            let [default, least, most] = [default, least, most].map(|&it| unit.text(it));
            format!("| `{name}` | {default} | {least} to {most} | {reason} |\n")
        };
        let table = String::from_iter(ROWS.iter().map(line));
        assert!(
            include_str!("../docs/tuning.md").ends_with(&table),
            "it should end with:\n{table}"
        );
    }

    #[test]
    fn the_defaults_are_read_as_they_are_shown() {
        let shown = Vec::from_iter(tunables().map(|it| it.to_string())).join(",");
        assert_eq!(Tunables::parse(&shown), Ok(Tunables::DEFAULT));
        assert_eq!(Backoff::pace(), [SPIN, YIELD, SLEEP].map(Time::get));
    }

    #[test]
    fn lists_are_read_as_people_type_them() {
        let clean = Tunables::parse("read-ahead=1MiB,turn=1500us").unwrap();
        assert_eq!((READ_AHEAD.of(&clean), clean.0[TURN.0]), (1 << 20, 1_500_000));
        for list in ["READ_AHEAD = 1m; Turn=1.5MS,", "turn=1500 µs\r\nread-ahead=1048576"] {
            assert_eq!(Tunables::parse(list).as_ref(), Ok(&clean), "{list}");
        }
        assert!(Tunables::parse("turn=0,small-call=0").is_ok());
        for (list, cause) in [
            ("tunr=1ms", "\"tunr\" is no tunable, and the nearest is turn"),
            ("turn", "\"turn\" has no `=`"),
            (
                "aggregators=2",
                "\"aggregators\" is no tunable, and the nearest is aggregators-per-node",
            ),
            ("foo=1", "\"foo\" is no tunable"),
            ("turn=1ms chunk=1M", "\"turn=1ms chunk=1M\" lacks a comma between its items"),
            ("turn=5", "turn takes a value such as 5ms, not \"5\""),
            ("turn=2s", "turn takes 0 to 1s"),
            ("chunk=1", "chunk takes 4KiB to 16MiB"),
        ] {
            assert_eq!(Tunables::parse(list), Err(cause.into()));
        }
    }
}
