//! The shadows of a warp's registers, in all its frames.

use ptxsan_ptx::Type;

use super::bank::Bank;
use super::local::LocalShadow;
use super::ones;
use crate::call_stack::FrameStart;
use crate::registers::{LANES, Mask, Predicate, Registers, Slot, Span, Value, each};
use crate::tracker::Shadow;

/// Something in the running function's frame that has a shadow.
#[derive(Clone, Copy, Debug)]
pub enum Cell {
    Value(Value),
    /// One or two bytes of a row, by their offset and their count. Writing them leaves the rest.
    Bytes(Slot, u32, u32),
    Predicate(Predicate),
}

impl Cell {
    /// `CC.CF` has the shadow of a scratch predicate, whose own values have none.
    pub const CARRY: Self = Self::Predicate(Predicate::register(1));

    /// A whole row.
    pub fn word(slot: Slot) -> Self {
        Self::Value(Value::new(Span { slot, words: 1 }, Type::B32))
    }

    pub fn value(self, registers: &Registers, lane: usize) -> u64 {
        match self {
            Self::Value(value) => registers.get(value, lane),
            Self::Bytes(slot, offset, size) => u64::from(registers.row(slot).0[lane] >> (8 * offset)) & ones(size),
            Self::Predicate(predicate) => (registers.test(predicate) >> lane & 1).into(),
        }
    }
}

#[derive(Default)]
pub struct WarpShadow {
    /// Whether any register has been undefined since the warp started. Until then, nothing is propagated.
    pub is_active: bool,
    pub frame: FrameStart,
    /// The lanes whose next access has an undefined address, of which its check has already told.
    pub checked: Mask,
    rows: Bank,
    predicates: Bank,
    /// Row 0 has what each lane brings to the collective operation at which it waits.
    offered: Bank,
    pub local: LocalShadow,
}

impl WarpShadow {
    pub fn reset(&mut self) {
        if std::mem::take(&mut self.is_active) {
            self.checked = 0;
            for bank in [&mut self.rows, &mut self.predicates, &mut self.offered] {
                bank.define_rows(0..usize::MAX, !0);
            }
        }
    }

    /// A constant's row is beyond all others.
    #[inline(always)]
    fn row(&self, slot: Slot) -> usize {
        slot.frame_row().map_or(usize::MAX, |row| self.frame.rows + row)
    }

    #[inline(always)]
    fn predicate(&self, predicate: Predicate) -> usize {
        predicate.register_index().map_or(usize::MAX, |index| self.frame.predicates + index)
    }

    /// The lanes in which it may have an undefined bit.
    #[inline(always)]
    pub fn undefined_lanes(&self, cell: Cell) -> Mask {
        let of_row = |slot| self.rows.undefined_lanes(self.row(slot));
        match cell {
            Cell::Value(value) if value.is_wide() => of_row(value.slot) | of_row(value.slot.word(1)),
            Cell::Value(Value { slot, .. }) | Cell::Bytes(slot, ..) => of_row(slot),
            Cell::Predicate(predicate) => self.predicates.undefined_lanes(self.predicate(predicate)),
        }
    }

    /// The same for any of several.
    #[inline(always)]
    pub fn undefined_in_any(&self, cells: &[Cell]) -> Mask {
        cells.iter().fold(0, |lanes, &cell| lanes | self.undefined_lanes(cell))
    }

    /// Extended as the value is.
    pub fn get(&self, cell: Cell, lane: usize) -> Shadow {
        let word = |slot| self.rows.get(self.row(slot), lane);
        match cell {
            Cell::Value(value) if value.is_wide() => {
                word(value.slot).or(word(value.slot.word(1)).map(|bits| bits << 32)).map(|bits| value.extend(bits))
            }
            Cell::Value(value) => word(value.slot).map(|bits| value.extend(bits)),
            Cell::Bytes(slot, offset, size) => word(slot).map(|bits| bits >> (8 * offset) & ones(size)),
            Cell::Predicate(predicate) => self.predicates.get(self.predicate(predicate), lane),
        }
    }

    /// `cell` is no constant.
    pub fn set(&mut self, cell: Cell, lane: usize, shadow: Shadow) {
        self.is_active |= shadow.bits != 0;
        match cell {
            Cell::Value(value) => {
                let (row, shadow) = (self.row(value.slot), shadow.map(|bits| value.extend(bits)));
                self.rows.set(row, lane, shadow);
                if value.is_wide() {
                    self.rows.set(row + 1, lane, shadow.map(|bits| bits >> 32));
                }
            }
            Cell::Bytes(slot, offset, size) => {
                let shift = 8 * offset;
                self.rows.insert(self.row(slot), lane, shadow.map(|bits| bits << shift), ones(size) << shift);
            }
            Cell::Predicate(predicate) => {
                self.predicates.set(self.predicate(predicate), lane, shadow.map(|bits| bits & 1));
            }
        }
    }

    #[inline(always)]
    pub fn define(&mut self, cell: Cell, lanes: Mask) {
        match cell {
            Cell::Value(value) => {
                self.rows.define(self.row(value.slot), lanes);
                self.rows.define(self.row(value.slot.word(value.is_wide().into())), lanes);
            }
            Cell::Bytes(..) => {
                each(lanes & self.undefined_lanes(cell)).for_each(|lane| self.set(cell, lane, Shadow::DEFINED));
            }
            Cell::Predicate(predicate) => self.predicates.define(self.predicate(predicate), lanes),
        }
    }

    /// The lanes bring `cell` to a collective operation. The two words of a wide one count as one.
    pub fn offer(&mut self, cell: Cell, lanes: Mask) {
        self.offered.define(0, lanes);
        for lane in each(lanes & self.undefined_lanes(cell)) {
            self.offered.set(0, lane, self.get(cell, lane).map(|bits| bits | bits >> 32));
        }
    }

    pub fn offered_lanes(&self) -> Mask {
        self.offered.undefined_lanes(0)
    }

    pub fn offered_by(&self, lane: usize) -> Shadow {
        self.offered.get(0, lane % LANES)
    }

    /// The lanes enter a frame with so many rows and predicates, all defined.
    pub fn start_frame(&mut self, start: FrameStart, rows: usize, predicates: usize, lanes: Mask) {
        self.rows.define_rows(start.rows..start.rows + rows, lanes);
        self.predicates.define_rows(start.predicates..start.predicates + predicates, lanes);
    }

    /// An argument or a result goes from one frame to another.
    pub fn pass(&mut self, from: (FrameStart, Span), to: (FrameStart, Span), lanes: Mask) {
        for word in 0..from.1.words.min(to.1.words) {
            let [source, target] = [from, to]
                .map(|(start, span)| span.slot.word(word).frame_row().map_or(usize::MAX, |row| start.rows + row));
            self.rows.define(target, lanes);
            for lane in each(lanes & self.rows.undefined_lanes(source)) {
                self.rows.set(target, lane, self.rows.get(source, lane));
            }
        }
    }
}
