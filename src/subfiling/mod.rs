//! One logical file striped over several, in HDF5's layout.
//!
//! A *set* is a [`stub`] under the user's name, a [`config`], and the subfiles. Only rank 0 reads the
//! first two. This module finds, makes and removes sets; `store` moves their bytes.

mod attach;
pub mod config;

mod delete;
mod find;
mod found;
mod hdf5;
mod join;
mod locations;

mod open;
mod options;
mod orphans;
mod parts;
mod plan;

pub mod settings;

mod stub;

pub use self::delete::delete_set;
pub use self::find::refuse_stub;
pub use self::join::SubfileSet;
pub use self::open::open;
pub use self::options::{Concentrators, Subfiling};
pub use self::orphans::OrphanedSet;
pub use self::parts::Parts;
pub use self::plan::{Draft, SetOptions};
pub use self::settings::{Folders, Settings};
