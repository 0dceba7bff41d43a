//! How a value of varying length travels to another rank. Those of a fixed length go as `Pod`.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Pads it to whole words, which is what rounds and notices carry.
pub fn encode(value: &impl Serialize) -> Vec<u64> {
    let bytes = postcard::to_allocvec(value).expect("our types have no part that can fail");
    bytemuck::pod_collect_to_vec(&bytes)
}

/// For a value of at most `N` bytes. It allocates nothing, and data can follow it with no copy.
pub fn encode_short<const N: usize>(value: &impl Serialize) -> [u8; N] {
    let mut bytes = [0; N];
    postcard::to_slice(value, &mut bytes).expect("there is room for each of our types");
    bytes
}

/// Ignores what follows the value.
pub fn decode<T: DeserializeOwned>(encoded: &[impl bytemuck::Pod]) -> Result<T> {
    postcard::from_bytes(bytemuck::cast_slice(encoded)).map_err(|_| garbled())
}

pub fn garbled() -> Error {
    Error::invalid("a message from another rank makes no sense").hint("all must run one build")
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;
    use std::path::Path;

    use super::*;

    #[test]
    fn an_error_crosses_to_another_rank_whole() {
        let full = Error::os(rustix::io::Errno::NOSPC).leaving(5..9).on_rank(3);
        let own = crate::error::OWN_KINDS.map(|kind| Error::new(kind, "naïve"));
        for error in own.into_iter().chain([full.during("write", Some(Path::new("é")))]) {
            assert_eq!(Error::from_parts(decode(&encode(&error.parts())).unwrap()), error);
        }
        assert_eq!(decode::<String>(&[9u8]).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}
