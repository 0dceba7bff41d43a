//! The variables and hints that say how a file is served. All ranks go by rank 0's hints.

use std::ffi::{CStr, CString, c_int};

use sharedfp::drop_in::{Ranks, Variable, one_of};
use sharedfp::{Buffering, OpenOptions};

use crate::failure::{Outcome, ask, check};
use crate::library::{self, INFO_NULL, Info, MAX_INFO_KEY, MAX_INFO_VAL};

const SERVE: Variable<bool> = Variable {
    names: &["SHAREDFP_SERVE"],
    parse: |text| one_of(text, &[("pointer", false), ("all", true)]),
    expected: "one of: pointer, all",
};
const BUFFERING: Variable<Buffering> = Variable {
    names: &["SHAREDFP_BUFFERING"],
    parse: |text| one_of(text, &[("none", Buffering::None), ("node", Buffering::Node)]),
    expected: "one of: none, node",
};

pub const REPORT: Variable<bool> = Variable::switch(&["SHAREDFP_REPORT"]);

const SERVE_HINT: &str = "sharedfp_serve";
const BUFFERING_HINT: &str = "sharedfp_buffering";
const AGGREGATORS: &str = "cb_nodes";
const BUFFER: &str = "cb_buffer_size";
const STRIPE: &str = "striping_unit";

const SIEVING: &str = "romio_ds_write";
pub const HOSTS: &str = "cb_config_list";

/// How the names of the hints start by which a library lays a new file out.
const LAYOUT: [&str; 4] = ["striping_", "stripe_", "romio_lustre_", "panfs_"];

/// What a node's owner may use: for each of its ranks, and at least.
const GATHERED_PER_RANK: usize = 1 << 20;
const LEAST_GATHERED: usize = 16 << 20;

const SMALLEST_BUFFER: usize = 4096;
const LARGEST_BUFFER: usize = 1 << 30;

/// The keys and values of an `MPI_Info`, in turn.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Hints(Vec<String>);

impl Hints {
    pub unsafe fn of(info: Info) -> Outcome<Self> {
        if info == INFO_NULL {
            return Ok(Self::default());
        }
        let room = |most: c_int| vec![0; most.unsigned_abs() as usize + 1];
        let text = |bytes: &[u8]| {
            CStr::from_bytes_until_nul(bytes).unwrap_or_default().to_string_lossy().into_owned()
        };
        let (mut key, mut value, mut all) = (room(MAX_INFO_KEY), room(MAX_INFO_VAL), Vec::new());
        // SAFETY: the caller's contract, and the buffers have room for the longest texts.
        unsafe {
            for index in 0..ask(|count| library::Info_get_nkeys(info, count))? {
                check(library::Info_get_nthkey(info, index, key.as_mut_ptr()))?;
                check(library::Info_get(
                    info,
                    key.as_ptr().cast(),
                    MAX_INFO_VAL,
                    value.as_mut_ptr(),
                    &mut 0,
                ))?;
                all.extend([text(&key), text(&value)]);
            }
        }
        Ok(Self(all))
    }

    /// Runs `call` with an `MPI_Info` that has them.
    pub fn as_info<T>(&self, call: impl FnOnce(Info) -> T) -> Outcome<T> {
        let mut info = INFO_NULL;
        // SAFETY: the object is live from its making until it is freed.
        unsafe {
            check(library::Info_create(&mut info))?;
            let called = self
                .0
                .chunks_exact(2)
                .try_for_each(|pair| set(info, &pair[0], &pair[1]))
                .map(|()| call(info));
            check(library::Info_free(&mut info)).and(called)
        }
    }

    pub fn without(&self, key: &str) -> Self {
        Self(self.0.chunks_exact(2).filter(|pair| pair[0] != key).flatten().cloned().collect())
    }

    /// Puts the value of `key`, if there is one, into `info`.
    pub unsafe fn report(&self, key: &str, info: Info) -> Outcome {
        // SAFETY: the caller's contract.
        self.get(key).map_or(Ok(()), |value| unsafe { set(info, key, value) })
    }

    pub fn ask_for_a_layout(&self) -> bool {
        self.0.iter().step_by(2).any(|key| LAYOUT.iter().any(|start| key.starts_with(start)))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those of rank 0, or of another rank if that has none. Collective.
    pub fn agree(self, ranks: &Ranks) -> sharedfp::Result<Self> {
        Ok(Self(ranks.first(Some(self.0).filter(|all| !all.is_empty()))?.unwrap_or_default()))
    }

    fn get(&self, key: &str) -> Option<&str> {
        let pair = self.0.chunks_exact(2).find(|pair| pair[0] == key)?;
        Some(pair[1].trim()).filter(|value| !value.is_empty())
    }

    /// A value that is no number above 0 is ignored, as the standard allows.
    fn number(&self, key: &str) -> Option<usize> {
        self.get(key)?.parse().ok().filter(|&number| number > 0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    /// Or only those of the shared pointer.
    pub serves_all: bool,
    pub reports: bool,
    pub buffering: Buffering,
    aggregators: Option<usize>,
    buffer: Option<usize>,
    stripe: Option<usize>,
    spares_holes: bool,
    gathered: usize,
}

impl Settings {
    /// Takes the `hints` that all ranks go by. A hint goes before its variable. Collective.
    pub fn agree(ranks: &Ranks, hints: &Hints) -> sharedfp::Result<Self> {
        fn choose<T: std::hash::Hash>(
            ranks: &Ranks,
            hints: &Hints,
            (key, variable): (&str, &Variable<T>),
        ) -> sharedfp::Result<Option<T>> {
            match hints.get(key) {
                Some(text) => variable.value(key, text.as_ref()).map(Some),
                None => ranks.variable(variable),
            }
        }

        let untuned = Self {
            serves_all: choose(ranks, hints, (SERVE_HINT, &SERVE))?.unwrap_or(true),
            // A wrong value was named when MPI started.
            reports: ranks.variable(&REPORT).is_ok_and(|it| it == Some(true)),
            buffering: choose(ranks, hints, (BUFFERING_HINT, &BUFFERING))?.unwrap_or_default(),
            aggregators: None,
            buffer: None,
            stripe: None,
            spares_holes: false,
            gathered: LEAST_GATHERED.max(GATHERED_PER_RANK * ranks.most_on_a_node()),
        };
        Ok(untuned.tuned(hints))
    }

    /// With the hints that may change while a file is open.
    pub fn tuned(self, hints: &Hints) -> Self {
        let buffer = hints.number(BUFFER).map(|it| it.clamp(SMALLEST_BUFFER, LARGEST_BUFFER));
        Self {
            aggregators: hints.number(AGGREGATORS).or(self.aggregators),
            buffer: buffer.or(self.buffer),
            stripe: hints.number(STRIPE).filter(|&it| it <= LARGEST_BUFFER / 2).or(self.stripe),
            spares_holes: hints
                .get(SIEVING)
                .map_or(self.spares_holes, |it| it.eq_ignore_ascii_case("disable")),
            ..self
        }
    }

    pub fn options(self) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.stand_in().buffering(self.buffering);
        (self.buffering == Buffering::Node).then(|| options.gather_writes(self.gathered));
        // `enable` allows it, which is the default, but cannot promise that nobody else writes.
        self.spares_holes.then(|| options.rewrite_holes(false));
        self.aggregators.map(|count| options.aggregators(count));
        // An aggregator needs room for two stripes.
        self.buffer.map(|bytes| options.collective_buffer(bytes.max(2 * self.stripe.unwrap_or(0))));
        self.stripe.map(|bytes| options.collective_alignment(bytes));
        options
    }

    /// Puts them into the library's `info`. If we make the collective transfers, `sizes` has their
    /// aggregators and their buffer.
    pub unsafe fn report(self, info: Info, sizes: Option<(usize, u64)>) -> Outcome {
        // SAFETY: the caller's contract.
        let set = |key: &str, value: &dyn ToString| unsafe { set(info, key, &value.to_string()) };
        set(SERVE_HINT, &if self.serves_all { "all" } else { "pointer" })?;
        set(BUFFERING_HINT, &if self.buffering == Buffering::Node { "node" } else { "none" })?;
        let Some((aggregators, used)) = sizes else { return Ok(()) };
        set(AGGREGATORS, &aggregators)?;
        // The hint is a bound, so the library's default holds too unless we use more.
        // SAFETY: the caller's contract.
        let bound = self.buffer.or(unsafe { Hints::of(info) }?.number(BUFFER));
        set(BUFFER, &used.max(bound.unwrap_or(0) as u64))?;
        // PnetCDF aligns its variables to a stripe, so one that nobody gave would change its files.
        self.stripe.map_or(Ok(()), |stripe| set(STRIPE, &stripe))
    }
}

unsafe fn set(info: Info, key: &str, value: &str) -> Outcome {
    let [key, value] = [key, value].map(|it| CString::new(it).unwrap_or_default());
    // SAFETY: the caller's contract.
    check(unsafe { library::Info_set(info, key.as_ptr(), value.as_ptr()) })
}
