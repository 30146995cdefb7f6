//! Describes a copy or a fill to the observer.

use std::ops::Range;

use parking_lot::Mutex;
use ptxsan_driver::Staging;
use ptxsan_observer::{Findings, Transfer, Work};

use super::{Extent, Failure, Region};
use crate::memory::Memory;
use crate::observation::{DEFINEDNESS, DETECTOR};

pub enum Source<'a> {
    Region(Region),
    Bytes(&'a [u8]),
    /// Repeated along each row.
    Element(&'a [u8]),
}

pub struct Described<'a> {
    pub memory: &'a Memory,
    pub to: Region,
    pub from: Source<'a>,
    pub extent: Extent,
}

impl Described<'_> {
    /// Has `carry_out` do the work, under observation.
    pub fn run(
        &self,
        staging: Option<Staging>,
        work: &mut Work,
        findings: &Mutex<Findings>,
        carry_out: impl FnOnce() -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let follow = |work: &Work| DEFINEDNESS.transfer(work, (self, staging), &self.memory.space, findings);
        // A kernel may be polling these bytes, so they are defined before they arrive. Only staging looks at them.
        let is_followed = DEFINEDNESS.is_in_use();
        if is_followed && staging.is_none() {
            follow(work);
        }
        DETECTOR.transfer(work, self, findings, carry_out)?;
        if is_followed && staging.is_some() {
            follow(work);
        }
        Ok(())
    }

    fn start(&self, region: Region, row: u64) -> u64 {
        region.start + row % self.extent.height * region.pitch + row / self.extent.height * region.slice_pitch
    }

    fn read(&self, region: Region, row: u64, offset: u64, out: &mut [u8]) -> Option<()> {
        let address = self.start(region, row) + offset;
        if !region.pageable {
            return self.memory.space.read(address, out);
        }
        // SAFETY: whoever submitted the work vouched for the row, which is about to be copied.
        unsafe { (address as *const u8).copy_to_nonoverlapping(out.as_mut_ptr(), out.len()) };
        Some(())
    }
}

impl Transfer for Described<'_> {
    fn shape(&self) -> (u64, u64) {
        (self.extent.width, self.extent.height * self.extent.depth)
    }

    fn source(&self, row: u64) -> Option<u64> {
        let Source::Region(from) = self.from else { return None };
        (!from.pageable).then(|| self.start(from, row))
    }

    fn destination(&self, row: u64) -> Option<u64> {
        (!self.to.pageable).then(|| self.start(self.to, row))
    }

    fn changes(&self, row: u64, bytes: Range<u64>) -> bool {
        const CHUNK: usize = 256;
        let stays = |offset: u64| {
            let (length, mut old, mut new) = (CHUNK.min((bytes.end - offset) as usize), [0; CHUNK], [0; CHUNK]);
            match self.from {
                Source::Region(from) => self.read(from, row, offset, &mut new[..length])?,
                Source::Bytes(all) => new[..length].copy_from_slice(&all[offset as usize..][..length]),
                Source::Element(element) => {
                    (offset as usize..)
                        .zip(&mut new[..length])
                        .for_each(|(at, byte)| *byte = element[at % element.len()]);
                }
            }
            self.read(self.to, row, offset, &mut old[..length]).filter(|()| old == new)
        };
        bytes.clone().step_by(CHUNK).any(|offset| stays(offset).is_none())
    }

    fn writes_host_memory(&self) -> bool {
        self.memory.find(self.to.start).is_some_and(|found| found.kind.host_can_touch())
    }
}
