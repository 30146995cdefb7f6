//! The shadow of one page that is neither all defined nor all unwritten.
//!
//! It is one bit for each byte, until undefined values are stored there. Bytes that are only partly defined are rare, and
//! are listed, as in Valgrind's memcheck.

use std::collections::BTreeMap;
use std::ops::Range;

use ptxsan_executor::tracker::{Origin, Shadow};

pub const PAGE: usize = 4096;
/// Bytes for each word of a bit set.
pub const LINE: usize = 64;
/// Stored bytes have one origin for each so many.
const GRANULE: usize = 8;

type Bits = [u64; PAGE / LINE];

#[derive(Clone)]
pub struct Page {
    /// The bytes with an undefined bit. Nothing else about a byte counts unless it is among them.
    undefined: Bits,
    /// The lines that have any.
    lines: u64,
    stored: Option<Box<Stored>>,
}

#[derive(Clone)]
struct Stored {
    written: Bits,
    computed: Bits,
    /// The origin of all, or else of each granule.
    origin: u32,
    origins: Option<Box<[u32; PAGE / GRANULE]>>,
    partial: BTreeMap<u16, u8>,
}

/// Each line that the bytes touch, and their bits in it.
#[inline(always)]
fn masks(bytes: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (bytes.start / LINE..bytes.end.div_ceil(LINE)).map(move |line| {
        let [start, end] = [bytes.start, bytes.end].map(|at| at.saturating_sub(line * LINE).min(LINE) as u32);
        (line, u64::MAX.unbounded_shl(start) & !u64::MAX.unbounded_shl(end))
    })
}

fn ones(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        bit
    })
}

impl Page {
    pub const fn new(is_unwritten: bool) -> Self {
        let all = if is_unwritten { !0 } else { 0 };
        Self { undefined: [all; _], lines: all, stored: None }
    }

    #[inline(always)]
    pub fn is_all_defined(&self) -> bool {
        self.lines == 0
    }

    /// For an access of up to 32 bytes, within one line.
    #[inline(always)]
    pub fn is_access_defined(&self, offset: usize, size: u32) -> bool {
        self.undefined[offset / LINE % LINE] >> (offset % LINE) << (64 - size) == 0
    }

    #[inline(always)]
    pub fn define_access(&mut self, offset: usize, size: u32) {
        self.define_in_line(offset / LINE % LINE, u64::MAX >> (64 - size) << (offset % LINE));
    }

    #[inline(always)]
    pub fn define_in_line(&mut self, line: usize, bytes: u64) {
        self.undefined[line] &= !bytes;
        self.lines &= !(u64::from(self.undefined[line] == 0) << line);
    }

    #[inline]
    pub fn is_defined(&self, bytes: Range<usize>) -> bool {
        self.lines == 0 || masks(bytes).all(|(line, mask)| self.undefined[line] & mask == 0)
    }

    #[inline]
    pub fn define(&mut self, bytes: Range<usize>) {
        masks(bytes).for_each(|(line, mask)| self.define_in_line(line, mask));
    }

    pub fn unwrite(&mut self, bytes: Range<usize>) {
        for (line, mask) in masks(bytes).filter(|&(_, mask)| mask != 0) {
            self.undefined[line] |= mask;
            self.lines |= 1 << line;
            self.stored.iter_mut().for_each(|stored| stored.written[line] &= !mask);
        }
    }

    /// The bytes of a line that were never written.
    pub fn unwritten_in_line(&self, line: usize) -> u64 {
        self.undefined[line] & !self.stored.as_ref().map_or(0, |stored| stored.written[line])
    }

    /// The shadow of one byte. If that was never written, it has no origin.
    pub fn byte(&self, offset: usize) -> Shadow {
        let has = |bits: &Bits| bits[offset / LINE] >> (offset % LINE) & 1 == 1;
        match &self.stored {
            _ if !has(&self.undefined) => Shadow::DEFINED,
            Some(stored) if has(&stored.written) => {
                let number = stored.origins.as_ref().map_or(stored.origin, |origins| origins[offset / GRANULE]);
                let bits = stored.partial.get(&(offset as u16)).copied().unwrap_or(0xff).into();
                Shadow { bits, origin: Origin::new(number).computed_if(has(&stored.computed)) }
            }
            _ => Shadow { bits: 0xff, origin: Origin::default() },
        }
    }

    /// The shadows of a value's stored bytes, and of those that were never written.
    pub fn load(&self, offset: usize, size: u32) -> (Shadow, u64) {
        let (mut stored, mut unwritten) = (Shadow::DEFINED, 0);
        for at in 0..(size as usize).min(PAGE - offset) {
            match self.byte(offset + at).map(|bits| bits << (8 * at)) {
                byte if byte.origin.number() == 0 => unwritten |= byte.bits,
                byte => stored = stored.or(byte),
            }
        }
        (stored, unwritten)
    }

    pub fn store(&mut self, offset: usize, size: u32, shadow: Shadow) {
        let bytes = offset..(offset + size as usize).min(PAGE);
        if !shadow.bits << (64 - 8 * size) == 0 {
            return self.store_run(bytes, shadow.map(|_| 0xff));
        }
        bytes
            .zip(shadow.bits.to_le_bytes())
            .for_each(|(at, bits)| self.store_run(at..at + 1, shadow.map(|_| bits.into())));
    }

    /// Gives each byte the same shadow, which has an origin unless it is defined.
    pub fn store_run(&mut self, bytes: Range<usize>, Shadow { bits, origin }: Shadow) {
        if bits == 0 {
            return self.define(bytes);
        }
        self.unwrite(bytes.clone());
        let (number, none) = (origin.number(), [0; _]);
        let new = || Stored { written: none, computed: none, origin: number, origins: None, partial: BTreeMap::new() };
        let stored = self.stored.get_or_insert_with(|| Box::new(new()));
        for (line, mask) in masks(bytes.clone()) {
            stored.written[line] |= mask;
            stored.computed[line] = stored.computed[line] & !mask | if origin.is_computed() { mask } else { 0 };
        }
        if stored.origin != number || stored.origins.is_some() {
            let origins = stored.origins.get_or_insert_with(|| Box::new([stored.origin; _]));
            origins[bytes.start / GRANULE..bytes.end.div_ceil(GRANULE)].fill(number);
        }
        let offsets = bytes.start as u16..bytes.end as u16;
        if bits != 0xff {
            stored.partial.extend(offsets.map(|offset| (offset, bits as u8)));
        } else if !stored.partial.is_empty() {
            stored.partial.extract_if(offsets, |_, _| true).for_each(drop);
        }
    }

    /// The runs of undefined bytes with equal shadows among these.
    pub fn runs(&self, bytes: Range<usize>) -> Vec<(Range<usize>, Shadow)> {
        let mut runs = Vec::<(Range<usize>, Shadow)>::new();
        let lines = masks(bytes).map(|(line, mask)| ones(self.undefined[line] & mask).map(move |at| line * LINE + at));
        for offset in lines.flatten() {
            match (runs.last_mut(), self.byte(offset)) {
                (Some((run, shadow)), own) if run.end == offset && *shadow == own => run.end += 1,
                (_, own) => runs.push((offset..offset + 1, own)),
            }
        }
        runs
    }

    pub fn footprint(&self) -> usize {
        let of =
            |it: &Stored| size_of::<Stored>() + it.origins.as_deref().map_or(0, size_of_val) + 8 * it.partial.len();
        size_of::<Self>() + self.stored.as_deref().map_or(0, of)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_keeps_what_an_array_of_bytes_would() {
        let (mut page, mut rng) = (Page::new(true), fastrand::Rng::with_seed(1));
        let mut model = [(0xff, false, false); PAGE];
        for _ in 0..5000 {
            let (size, start) = (1 << rng.u32(..4), rng.usize(..PAGE / 8) * 8);
            let run = start..rng.usize(start..=PAGE).min(start + 200);
            match rng.u8(..8) {
                0 => (page.unwrite(run.clone()), model[run].fill((0xff, false, false))).0,
                1 => (page.define(run.clone()), model[run].fill((0, false, false))).0,
                _ => {
                    let (bits, computed) = ([!0, rng.u64(..) & rng.u64(..), 0xff00][rng.usize(..3)], rng.bool());
                    page.store(start, size, Shadow { bits, origin: Origin::new(rng.u32(1..4)).computed_if(computed) });
                    for (byte, bits) in model[start..][..size as usize].iter_mut().zip(bits.to_le_bytes()) {
                        *byte = (bits.into(), bits != 0, computed && bits != 0);
                    }
                }
            }
            for (at, expected) in model.iter().enumerate().skip(start.saturating_sub(8)).take(224) {
                let Shadow { bits, origin } = page.byte(at);
                assert_eq!(&(bits, origin.number() != 0, origin.is_computed()), expected);
            }
        }
        let in_runs: usize = page.runs(0..PAGE).iter().map(|(run, _)| run.len()).sum();
        assert_eq!(in_runs, model.iter().filter(|byte| byte.0 != 0).count());
    }
}
