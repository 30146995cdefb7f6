//! The shadows of a warp's stacks: a row for each word, counted down from the top.

use std::ops::Range;

use super::bank::Bank;
use super::ones;
use crate::memory::LOCAL_END;
use crate::registers::Mask;
use crate::tracker::{Origin, Shadow};

#[derive(Default)]
pub struct LocalShadow {
    /// For each row, the lanes that have stored nothing there since their frame began. They override `stored`.
    unwritten: Vec<Mask>,
    stored: Bank,
}

/// The rows of some bytes. They are beyond all others if the bytes lie above the stack.
#[inline(always)]
fn rows(address: u32, size: u32) -> Range<usize> {
    let row = |address: u32| (LOCAL_END - 1).wrapping_sub(address) as usize / 4;
    row(address.wrapping_add(size - 1))..row(address) + 1
}

impl LocalShadow {
    /// These bytes of the stack start a new life.
    pub fn unwrite(&mut self, address: u32, size: u32, lanes: Mask) {
        let rows = rows(address, size);
        if self.unwritten.len() < rows.end {
            self.unwritten.resize(rows.end, 0);
        }
        self.unwritten[rows].iter_mut().for_each(|unwritten| *unwritten |= lanes);
    }

    #[inline(always)]
    pub fn undefined_lanes(&self, address: u32, size: u32) -> Mask {
        let of_row = |row| self.unwritten.get(row).copied().unwrap_or(0) | self.stored.undefined_lanes(row);
        rows(address, size).fold(0, |lanes, row| lanes | of_row(row))
    }

    /// For whole words.
    #[inline(always)]
    pub fn define(&mut self, address: u32, size: u32, lanes: Mask) {
        for row in rows(address, size) {
            self.unwritten.get_mut(row).into_iter().for_each(|unwritten| *unwritten &= !lanes);
            self.stored.define(row, lanes);
        }
    }

    fn word(&self, row: usize, lane: usize) -> Shadow {
        match self.unwritten.get(row) {
            Some(lanes) if lanes >> lane & 1 == 1 => Shadow { bits: u32::MAX.into(), origin: Origin::default() },
            _ => self.stored.get(row, lane),
        }
    }

    /// Bytes that were never written have no origin yet.
    pub fn load(&self, address: u32, size: u32, lane: usize) -> Shadow {
        let words = rows(address, size).rev().zip([0, 32]).map(|(row, at)| self.word(row, lane).map(|bits| bits << at));
        words.fold(Shadow::DEFINED, Shadow::or).map(|bits| bits >> (8 * (address % 4)) & ones(size))
    }

    /// Bytes that are in no frame are left alone.
    pub fn store(&mut self, address: u32, size: u32, lane: usize, shadow: Shadow) {
        let (shift, known) = (8 * (address % 4), self.unwritten.len());
        for (row, at) in rows(address, size).rev().zip([0, 32]).filter(|&(row, _)| row < known) {
            self.stored.set(row, lane, self.word(row, lane));
            self.unwritten[row] &= !(1 << lane);
            self.stored.insert(row, lane, shadow.map(|bits| bits >> at << shift), ones(size.min(4)) << shift);
        }
    }
}
