//! The arguments from which a datatype was made, whichever form of its constructor took them.

use std::ffi::c_int;
use std::mem::ManuallyDrop;

use crate::failure::{Outcome, check};
use crate::library::{
    self, COMBINER_DARRAY, COMBINER_F90_COMPLEX, COMBINER_F90_INTEGER, COMBINER_F90_REAL,
    COMBINER_NAMED, COMBINER_SUBARRAY, Count, DATATYPE_NULL, Datatype, find,
};

/// A datatype that is ours to free, unless it is predefined.
#[derive(Debug)]
pub struct Held(Datatype);

// SAFETY: a handle is valid in the whole process, and is used only within the program's MPI calls.
unsafe impl Send for Held {}
// SAFETY: as for `Send`.
unsafe impl Sync for Held {}

impl Held {
    /// Takes over a live type.
    pub unsafe fn new(datatype: Datatype) -> Self {
        Self(datatype)
    }

    /// A copy that outlasts the live type `datatype`.
    pub unsafe fn copy_of(mut datatype: Datatype) -> Outcome<Self> {
        // SAFETY: the caller's contract.
        unsafe {
            if !is_predefined(datatype)? {
                check(library::Type_dup(datatype, &mut datatype))?;
            }
        }
        Ok(Self(datatype))
    }

    pub fn handle(&self) -> Datatype {
        self.0
    }

    /// Leaves it to the program to free.
    pub fn give_away(self) -> Datatype {
        ManuallyDrop::new(self).0
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: the type is live and ours. It is dropped within one of the program's MPI calls.
        unsafe {
            if matches!(is_predefined(self.0), Ok(false)) {
                library::Type_free(&mut self.0);
            }
        }
    }
}

#[derive(Debug)]
pub struct Contents {
    pub combiner: c_int,
    /// In the order in which the constructor takes them.
    pub numbers: Vec<i64>,
    pub types: Vec<Held>,
}

/// The combiner, and how many integers, addresses, large counts and types there are.
type Envelope = (c_int, [Count; 4]);

unsafe fn envelope(datatype: Datatype) -> Outcome<Envelope> {
    type Len = *mut Count;
    let mut combiner = 0;
    // The other call refuses a type that was made with large counts.
    let lens = match find!("Type_get_envelope_c", (Datatype, Len, Len, Len, Len, *mut c_int)) {
        Some(call) => {
            let mut lens = [0; 4];
            let [integers, addresses, counts, types] = &mut lens;
            // SAFETY: the caller's contract.
            check(unsafe { call(datatype, integers, addresses, counts, types, &mut combiner) })?;
            lens
        }
        None => {
            let mut lens = [0; 4];
            let [integers, addresses, _, types] = &mut lens;
            // SAFETY: the caller's contract.
            check(unsafe {
                library::Type_get_envelope(datatype, integers, addresses, types, &mut combiner)
            })?;
            lens.map(Count::from)
        }
    };
    Ok((combiner, lens))
}

fn is_leaf(combiner: c_int) -> bool {
    [COMBINER_NAMED, COMBINER_F90_REAL, COMBINER_F90_COMPLEX, COMBINER_F90_INTEGER]
        .contains(&combiner)
}

pub unsafe fn is_predefined(datatype: Datatype) -> Outcome<bool> {
    // SAFETY: the caller's contract.
    Ok(is_leaf(unsafe { envelope(datatype) }?.0))
}

/// Gives `None` for a predefined type.
pub unsafe fn contents(datatype: Datatype) -> Outcome<Option<Contents>> {
    // SAFETY: the caller's contract.
    let (combiner, lens) = unsafe { envelope(datatype) }?;
    if is_leaf(combiner) {
        return Ok(None);
    }
    let len = |index: usize| lens[index].unsigned_abs() as usize;
    let (mut integers, mut addresses) = (vec![0; len(0)], vec![0; len(1)]);
    let (mut counts, mut types) = (vec![0; len(2)], vec![DATATYPE_NULL; len(3)]);
    let places =
        (integers.as_mut_ptr(), addresses.as_mut_ptr(), counts.as_mut_ptr(), types.as_mut_ptr());
    let large = find!(
        "Type_get_contents_c",
        (Datatype, Count, Count, Count, Count, *mut c_int, *mut isize, *mut Count, *mut Datatype)
    );
    // SAFETY: the caller's contract, and each list has the length that the envelope gave.
    check(unsafe {
        if let Some(call) = large {
            call(
                datatype, lens[0], lens[1], lens[2], lens[3], places.0, places.1, places.2,
                places.3,
            )
        } else {
            let lens = lens.map(|len| len as c_int);
            library::Type_get_contents(
                datatype, lens[0], lens[1], lens[3], places.0, places.1, places.3,
            )
        }
    })?;
    let addresses = addresses.into_iter().map(|address| address as i64);
    let mut numbers: Vec<_> = integers.into_iter().map(i64::from).chain(addresses).collect();
    // An array's large counts stand between its integers.
    let at =
        usize::from(combiner == COMBINER_SUBARRAY) + 3 * usize::from(combiner == COMBINER_DARRAY);
    numbers.splice(at..at, counts);
    Ok(Some(Contents { combiner, numbers, types: types.into_iter().map(Held).collect() }))
}
