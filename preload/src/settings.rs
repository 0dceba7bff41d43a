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

const SERVE_HINT: &str = "sharedfp_serve";
const BUFFERING_HINT: &str = "sharedfp_buffering";
const AGGREGATORS: &str = "cb_nodes";
const BUFFER: &str = "cb_buffer_size";
const STRIPE: &str = "striping_unit";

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
    /// Whether the user asked for all calls to be served.
    pub serves_all: bool,
    pub buffering: Buffering,
    aggregators: Option<usize>,
    buffer: Option<usize>,
    stripe: Option<usize>,
}

impl Settings {
    /// A hint goes before its variable. Collective.
    pub fn agree(ranks: &Ranks, hints: Hints) -> sharedfp::Result<Self> {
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
        let hints = hints.agree(ranks)?;
        let untuned = Self {
            serves_all: choose(ranks, &hints, (SERVE_HINT, &SERVE))?.unwrap_or(false),
            buffering: choose(ranks, &hints, (BUFFERING_HINT, &BUFFERING))?.unwrap_or_default(),
            aggregators: None,
            buffer: None,
            stripe: None,
        };
        Ok(untuned.tuned(&hints))
    }

    /// With the hints that may change while a file is open.
    pub fn tuned(self, hints: &Hints) -> Self {
        let buffer = hints.number(BUFFER).map(|it| it.clamp(SMALLEST_BUFFER, LARGEST_BUFFER));
        Self {
            aggregators: hints.number(AGGREGATORS).or(self.aggregators),
            buffer: buffer.or(self.buffer),
            stripe: hints.number(STRIPE).filter(|&it| it <= LARGEST_BUFFER / 2).or(self.stripe),
            ..self
        }
    }

    pub fn options(self) -> OpenOptions {
        let mut options = OpenOptions::new();
        options.buffering(self.buffering);
        self.aggregators.map(|count| options.aggregators(count));
        // An aggregator needs room for two stripes.
        self.buffer.map(|bytes| options.collective_buffer(bytes.max(2 * self.stripe.unwrap_or(0))));
        self.stripe.map(|bytes| options.collective_alignment(bytes));
        options
    }

    /// Puts them into the library's `info`. If we make the collective transfers, `sizes` has their
    /// aggregators and their buffer.
    pub unsafe fn report(self, info: Info, sizes: Option<(usize, u64)>) -> Outcome {
        let set = |key: &str, value: &dyn ToString| {
            let [key, value] =
                [key.into(), value.to_string()].map(|it| CString::new(it).unwrap_or_default());
            // SAFETY: the caller's contract.
            check(unsafe { library::Info_set(info, key.as_ptr(), value.as_ptr()) })
        };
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
