//! What a round's records are, and the check that a file holds exactly those.

use std::io::{BufRead, BufReader, Read};

use fastrand::Rng;

/// A record starts with its rank and its index, 4 bytes each. All else follows from those.
const HEADER: usize = 8;

/// What part `index` of `parts` gets, when `total` is dealt out evenly.
pub fn share(total: u64, parts: u64, index: u64) -> u64 {
    total / parts + u64::from(index < total % parts)
}

/// Spreads neighbouring numbers over all 64 bits.
pub fn scramble(number: u64) -> u64 {
    Rng::with_seed(number).u64(..)
}

/// The records that fill a file once.
pub struct Round {
    key: u64,
    records: u64,
    ranks: usize,
}

impl Round {
    pub fn new(seed: u64, number: u64, records: u64, ranks: usize) -> Self {
        Self { key: scramble(scramble(seed) ^ number), records, ranks }
    }

    /// How many records `rank` writes. No rank has more than rank 0.
    pub fn quota(&self, rank: usize) -> u32 {
        share(self.records, self.ranks as u64, rank as u64).try_into().unwrap()
    }

    /// The source of a rank's choice of calls.
    pub fn choices(&self, rank: usize) -> Rng {
        Rng::with_seed(scramble(!self.key ^ rank as u64))
    }

    /// Puts a record in `record`, in place of what was there.
    pub fn make(&self, rank: usize, index: u32, record: &mut Vec<u8>) {
        let header = (rank as u64) << 32 | u64::from(index);
        let mut random = Rng::with_seed(scramble(self.key ^ header));
        let body = match random.u32(..50_000) {
            // Most of these are longer than a batch, a chunk of the ring and a stripe.
            0 => random.usize(8192..=300_000),
            1..250 => random.usize(512..8192),
            250..5000 => random.usize(64..512),
            _ => random.usize(1..64),
        };
        record.resize(HEADER + body, 0);
        record[..HEADER].copy_from_slice(&header.to_le_bytes());
        random.fill(&mut record[HEADER..]);
    }

    /// Counts the records, if `file` has each one once, in its rank's order, and nothing else.
    pub fn check(&self, file: impl Read) -> Result<u64, String> {
        let mut file = BufReader::with_capacity(64 << 10, file);
        let mut due = vec![0; self.ranks];
        let (mut expected, mut found) = (Vec::new(), Vec::new());
        let mut offset = 0;
        while !file.fill_buf().unwrap().is_empty() {
            let cut_short = |error| format!("the record at {offset} is cut short: {error}");
            let mut header = [0; HEADER];
            file.read_exact(&mut header).map_err(cut_short)?;
            let header = u64::from_le_bytes(header);
            let (rank, index) = ((header >> 32) as usize, header as u32);
            let name = || format!("record {index} of rank {rank}, at {offset},");
            match due.get_mut(rank) {
                Some(due) if *due == index => *due += 1,
                Some(due) => return Err(format!("{} stands where {due} is due", name())),
                None => return Err(format!("{} is of no rank", name())),
            }
            self.make(rank, index, &mut expected);
            found.resize(expected.len() - HEADER, 0);
            file.read_exact(&mut found).map_err(cut_short)?;
            if found != expected[HEADER..] {
                return Err(format!("{} has wrong bytes", name()));
            }
            offset += expected.len();
        }
        match (0..self.ranks).find(|&rank| due[rank] != self.quota(rank)) {
            Some(rank) => {
                Err(format!("rank {rank} has {} of {} records", due[rank], self.quota(rank)))
            }
            None => Ok(due.into_iter().map(u64::from).sum()),
        }
    }
}

#[test]
fn the_check_finds_any_wrong_byte_and_any_lost_or_repeated_record() {
    let round = Round::new(1, 0, 12, 3);
    let mut records = vec![Vec::new(); 12];
    for (place, record) in records.iter_mut().enumerate() {
        round.make(place % 3, place as u32 / 3, record);
    }
    let whole = records.concat();
    assert_eq!(round.check(&whole[..]), Ok(12));
    assert!(Round::new(1, 1, 12, 3).check(&whole[..]).is_err(), "another round's records");

    for at in 0..whole.len() {
        let mut corrupted = whole.clone();
        corrupted[at] ^= 1;
        assert!(round.check(&corrupted[..]).is_err(), "byte {at} corrupted");
        assert!(round.check(&whole[..at]).is_err(), "cut at {at}");
    }
    for at in 0..records.len() {
        let lost = [&records[..at], &records[at + 1..]].concat().concat();
        assert!(round.check(&lost[..]).is_err(), "record {at} lost");
        let repeated = [&records[..=at], &records[at..]].concat().concat();
        assert!(round.check(&repeated[..]).is_err(), "record {at} repeated");
    }
}
