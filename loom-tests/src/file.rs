use std::cell::RefCell;
use std::rc::Rc;

use crate::Guarded;
use crate::schedule::{Object, Schedule};

/// A file whose reads and writes are tried in every order. Writers must exclude each other.
#[derive(Debug)]
pub struct LoomFile {
    schedule: Rc<Schedule>,
    object: Object,
    writer: Guarded<()>,
    bytes: RefCell<Vec<u8>>,
}

impl LoomFile {
    /// An empty file.
    pub fn new(schedule: &Rc<Schedule>) -> Self {
        Self {
            schedule: Rc::clone(schedule),
            object: Object::default(),
            writer: Guarded::default(),
            bytes: RefCell::default(),
        }
    }

    /// Writes `data`, and returns the bytes that it replaced. Holes are zeros.
    pub fn write_at(&self, offset: u64, data: &[u8]) -> Vec<u8> {
        let replaced = self.write_beside_others(offset, data);
        if self.schedule.is_live() {
            self.writer.replace(());
        }
        replaced
    }

    /// The same, for writers that need not exclude each other.
    pub fn write_beside_others(&self, offset: u64, data: &[u8]) -> Vec<u8> {
        self.schedule.unordered_step(&self.object);
        let range = offset as usize..offset as usize + data.len();
        let mut bytes = self.bytes.borrow_mut();
        if bytes.len() < range.end {
            bytes.resize(range.end, 0);
        }
        bytes.splice(range, data.iter().copied()).collect()
    }

    /// All of it, in one step.
    pub fn contents(&self) -> Vec<u8> {
        self.schedule.unordered_step(&self.object);
        self.bytes.borrow().clone()
    }
}
