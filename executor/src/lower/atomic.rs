//! `atom` and `red`: host atomics on global memory, so that they hold among blocks and against the host.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use parking_lot::Mutex;
use ptxsan_ptx::op::{Access, AccessKind, AtomicOp};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use super::integer::{field, width_of};
use super::movement::rows_of;
use super::real::extreme;
use super::vector::{canonical, flushed};
use crate::float::Format;
use crate::memory::{Address, Located};
use crate::registers::{LANES, Mask, Slot, Value, each, lanes_where};

/// Orders 128-bit atomics, which stable Rust lacks, among themselves.
static WIDE_ATOMICS: Mutex<()> = Mutex::new(());

/// The new value, from the old one, the two operands, and whether the memory is global.
pub type Update = Box<dyn Fn(u64, [u64; 2], bool) -> u64 + Send + Sync>;

pub fn update(op: AtomicOp, ty: Type) -> Option<Update> {
    use AtomicOp::*;
    let (width, signed, greatest) = (width_of(ty), ty.is_signed(), op == Max);
    Some(match (op, Format::of(ty)) {
        (Add, Some((Format::F32, _))) => Box::new(|old, [value, _], global| {
            let kept = |value: f32| if global { flushed(value) } else { value };
            canonical(kept(kept(f32::from_bits(old as u32)) + kept(f32::from_bits(value as u32))))
        }),
        (Add, Some((Format::F64, _))) => {
            Box::new(|old, [value, _], _| (f64::from_bits(old) + f64::from_bits(value)).to_bits())
        }
        (Add | Min | Max, Some((format, count))) => {
            let adds = op == Add;
            Box::new(move |old, [value, _], _| {
                let element = |index| {
                    let [a, b] = [old, value].map(|bits| format.decode(format.element(bits, index)));
                    // Rounding a sum twice is harmless, as `f64` has over twice the precision of the others.
                    format.encode(if adds { a + b } else { extreme(a, b, greatest) }) << (index * format.bits())
                };
                (0..count).map(element).sum()
            })
        }
        (_, Some(_)) => return None,
        (Min | Max, _) => {
            Box::new(
                move |old, [value, _], _| {
                    if (field(value, width, signed) > field(old, width, signed)) == greatest { value } else { old }
                },
            )
        }
        (Add, _) => Box::new(|old, [value, _], _| old.wrapping_add(value)),
        (And, _) => Box::new(|old, [value, _], _| old & value),
        (Or, _) => Box::new(|old, [value, _], _| old | value),
        (Xor, _) => Box::new(|old, [value, _], _| old ^ value),
        (Exch, _) => Box::new(|_, [value, _], _| value),
        (Inc, _) => Box::new(|old, [limit, _], _| if old >= limit { 0 } else { old + 1 }),
        (Dec, _) => Box::new(|old, [limit, _], _| if old == 0 || old > limit { limit } else { old - 1 }),
        (Cas, _) => {
            Box::new(move |old, [expected, new], _| if (old ^ expected) << (64 - width) == 0 { new } else { old })
        }
    })
}

/// Applies `change` to the `size` bytes at `place`, atomically if `contended`. Gives the old value, and whether
/// it stays.
///
/// # Safety
/// `place` must be aligned and valid for reads and writes of `size` bytes, which is 2, 4 or 8.
pub unsafe fn modify(place: *mut u8, size: u32, contended: bool, change: impl Fn(u64) -> u64) -> (u64, bool) {
    macro_rules! through {
        ($atomic:ty) => {{
            // SAFETY: the caller's promise.
            let cell = unsafe { <$atomic>::from_ptr(place.cast()) };
            let mut old = cell.load(SeqCst);
            loop {
                let new = change(old.into()) as _;
                if !contended {
                    cell.store(new, std::sync::atomic::Ordering::Relaxed);
                } else if new != old
                    && let Err(seen) = cell.compare_exchange_weak(old, new, SeqCst, SeqCst)
                {
                    old = seen;
                    continue;
                }
                break (old.into(), new == old);
            }
        }};
    }
    match size {
        2 => through!(AtomicU16),
        4 => through!(AtomicU32),
        _ => through!(AtomicU64),
    }
}

impl Lowering<'_> {
    /// `atom`, or with a sink for its result `red`.
    pub(super) fn atomic(
        &mut self,
        result: &Operand,
        operands: &[Operand],
        op: AtomicOp,
        access: Access,
    ) -> Option<()> {
        let ty = Some(access.ty).filter(|ty| ty.size() >= 2)?;
        let at = self.address(operands.first()?, access.space)?;
        let first = self.sources(operands.get(1)?, ty)?;
        let second = if op == AtomicOp::Cas { self.sources(operands.get(2)?, ty)? } else { first.clone() };
        let results = match result {
            Operand::Sink => first.iter().map(|_| self.target(result, ty)).collect::<Option<_>>()?,
            _ => self.targets(result, ty)?,
        };
        [first.len(), second.len(), results.len()]
            .iter()
            .all(|&count| count == usize::from(access.vector))
            .then_some(())?;
        if ty == Type::B128 {
            return self.wide_atomic(at, op, [&results, &first, &second].map(|values| rows_of(values, ty)));
        }
        if op == AtomicOp::Add && matches!(ty, Type::U32 | Type::S32) && first.len() == 1 {
            self.atomic_add(at, results[0].slot, first[0].slot, *result != Operand::Sink);
            return Some(());
        }
        let elements: Vec<_> = (0..first.len())
            .map(|index| [results[index], first[index], second[index]].map(|span| Value::new(span, ty)))
            .collect();
        let (update, size, is_watched) = (update(op, ty)?, ty.size() as u32, *result != Operand::Sink);
        self.step(move |context, mut lanes| {
            let (mut place, mut unchanged) = (Located::NOWHERE, 0);
            while lanes != 0 {
                context.locate(&at, size * elements.len() as u32, AccessKind::Atomic, lanes, &mut place)?;
                for lane in each(place.lanes) {
                    for (index, &[result, first, second]) in elements.iter().enumerate() {
                        let operands = [context.registers.get(first, lane), context.registers.get(second, lane)];
                        let cell = place.pointer::<u8>(lane).wrapping_add(index * size as usize);
                        // SAFETY: `locate` vouches for the whole vector, and so for this element.
                        let (old, stays) =
                            unsafe { modify(cell, size, place.global, |old| update(old, operands, place.global)) };
                        context.registers.set(result, lane, old);
                        unchanged |= Mask::from(stays) << lane;
                        context.cluster.has_progressed |= !stays || place.global;
                    }
                }
                lanes &= !place.lanes;
            }
            context.warp.failed = unchanged;
            if unchanged != 0 && is_watched {
                context.poll();
            }
            Ok(())
        });
        Some(())
    }

    /// On 32-bit integers, which is what counters and histograms spend their time in.
    fn atomic_add(&mut self, at: Address, result: Slot, addend: Slot, is_watched: bool) {
        self.step(move |context, mut lanes| {
            let (mut place, addends) = (Located::NOWHERE, *context.registers.row(addend));
            if is_watched && lanes & lanes_where(|lane| addends.0[lane] == 0) != 0 {
                context.poll();
            }
            context.cluster.has_progressed = true;
            while lanes != 0 {
                context.locate(&at, 4, AccessKind::Atomic, lanes, &mut place)?;
                let (mut registers, host, global) = (context.registers, place.host, place.global);
                let mut add = |lane: usize, global: bool| {
                    let (cell, addend) = (host.wrapping_add(place.offsets.0[lane] as usize).cast(), addends.0[lane]);
                    // SAFETY: `locate` vouches for this aligned word, and only this thread reaches one that is not global.
                    let old = unsafe {
                        match global {
                            true => AtomicU32::from_ptr(cell).fetch_add(addend, SeqCst),
                            false => cell.replace(cell.read().wrapping_add(addend)),
                        }
                    };
                    registers.set_word(result, lane, old);
                };
                if place.lanes == !0 && !global {
                    (0..LANES).for_each(|lane| add(lane, false));
                } else {
                    each(place.lanes).for_each(|lane| add(lane, global));
                }
                lanes &= !place.lanes;
            }
            Ok(())
        });
    }

    fn wide_atomic(&mut self, at: Address, op: AtomicOp, [result, first, second]: [Vec<Slot>; 3]) -> Option<()> {
        let compares = matches!(op, AtomicOp::Cas | AtomicOp::Exch).then_some(op == AtomicOp::Cas)?;
        self.step(move |context, lanes| {
            context.poll();
            (context.cluster.has_progressed, context.warp.failed) = (true, 0);
            for lane in each(lanes) {
                let [expected, new] =
                    [&first, &second].map(|rows| [0, 1, 2, 3].map(|word| context.registers.row(rows[word]).0[lane]));
                let place = context
                    .pointer(at.space, context.address(&at, lane), 16, AccessKind::Atomic, lane)?
                    .cast::<[u32; 4]>();
                let _order = WIDE_ATOMICS.lock();
                // SAFETY: `pointer` vouches for these 16 aligned bytes.
                let old =
                    unsafe { if !compares || place.read() == expected { place.replace(new) } else { place.read() } };
                context.warp.failed |= Mask::from(compares && old != expected) << lane;
                for (&row, word) in result.iter().zip(old) {
                    context.registers.set_word(row, lane, word);
                }
            }
            Ok(())
        });
        Some(())
    }
}
