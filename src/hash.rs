//! Hashes on which ranks agree, and numbers on which they don't.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};

/// A hash that is the same in every rank of a job.
pub fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// FNV-1a, for what is stored: unlike a [`fingerprint`], it is the same in every build.
pub fn checksum(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// The same for numbers.
pub fn checksum_of(numbers: impl IntoIterator<Item = u64>) -> u64 {
    checksum(&Vec::from_iter(numbers.into_iter().flat_map(u64::to_le_bytes)))
}

/// Hashes `key` to a number below `buckets`, so that keys a stride apart are spread out.
#[inline]
pub fn spread(key: u64, buckets: u32) -> u64 {
    let hash = (key ^ key >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    (hash * u64::from(buckets)) >> 32
}

/// A number that no other call, in any process, is likely to give. It is not 0.
pub fn unique_number() -> u64 {
    RandomState::new().hash_one(()) | 1
}
