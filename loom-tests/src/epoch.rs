use std::ops::Range;

use sharedfp::Result;
use sharedfp::internals::Epoch;

/// An epoch that rejects what MPI leaves undefined.
pub struct CheckedEpoch<'w> {
    window: &'w mut [u8],
    written: Vec<Range<usize>>,
    may_revisit: bool,
    changed: bool,
}

impl<'w> CheckedEpoch<'w> {
    pub fn new(window: &'w mut [u8], may_revisit: bool) -> Self {
        Self { window, written: Vec::new(), may_revisit, changed: false }
    }

    pub fn changed_the_window(&self) -> bool {
        self.changed
    }

    fn admit(&self, at: usize, len: usize) -> Range<usize> {
        let range = at..at.saturating_add(len);
        assert!(range.end <= self.window.len(), "bytes {range:?} are outside the layout");
        for write in &self.written {
            let apart = range.start.max(write.start) >= range.end.min(write.end);
            assert!(apart, "bytes {range:?} overlap the write of {write:?} in the same epoch");
        }
        range
    }
}

impl Epoch for CheckedEpoch<'_> {
    fn read(&mut self, at: usize, buffer: &mut [u8]) -> Result<()> {
        buffer.copy_from_slice(&self.window[self.admit(at, buffer.len())]);
        Ok(())
    }

    fn write(&mut self, at: usize, data: &[u8]) -> Result<()> {
        let range = self.admit(at, data.len());
        self.changed |= self.window[range.clone()] != *data;
        self.window[range.clone()].copy_from_slice(data);
        self.written.extend((!self.may_revisit).then_some(range));
        Ok(())
    }
}
