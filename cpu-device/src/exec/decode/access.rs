//! `ld`, `st` and fences.
//!
//! Memory is read and written in rows of words; values narrower than a word are packed and unpacked by further ops.
//! An access of up to 16 bytes is one host access, as CUB's look-back needs of a status and its value.

use std::sync::atomic::{Ordering, fence};

use ptxsan_ptx::{Instruction, Operand, Type};

use super::movement::{rows_in, rows_of};
use super::operands::space_of;
use super::{Decoder, last_type, one_of};
use crate::exec::code::{Step, vectorized};
use crate::exec::memory::{Access, Address, Located, Space};
use crate::exec::registers::{LANES, Mask, Registers, Row, Slot, Span, each, is_signed, words};
use crate::exec::survey::Pattern;

#[cfg(target_arch = "x86_64")]
type Sixteen = std::arch::x86_64::__m128i;
#[cfg(target_arch = "aarch64")]
type Sixteen = std::arch::aarch64::uint32x4_t;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
type Sixteen = u128;

/// Whether the instruction's modifiers all are ones that an ordinary access can have.
pub fn is_plain(it: &Instruction, also: &str) -> bool {
    const PLAIN: &str = "global shared local const param v2 v4 v8 weak volatile mmio relaxed acquire release acq_rel \
                         cta cluster gpu sys nc ca cg cs lu cv wb wt L1 L2";
    it.modifiers().all(|word| {
        let stem = word.split(':').next().unwrap_or(word);
        Type::from_name(word).is_some() || PLAIN.split(' ').chain(also.split(' ')).any(|known| known == stem)
    })
}

impl Decoder<'_> {
    pub(super) fn load(&mut self, it: &Instruction) -> Option<()> {
        let ([result, from, ..], true) = (&it.operands[..], is_plain(it, "")) else { return None };
        let ty = last_type(it)?;
        let targets = self.targets(result, ty).filter(|targets| targets.len() == it.vector() as usize)?;
        let size = ty.size() * targets.len() as u64;
        if let Some((rows, offset)) = self.parameter_rows(from) {
            return self.unpack(&targets, ty, &rows, offset);
        }
        let is_direct = ty.size() >= 4 || (targets.len() == 1 && !is_signed(ty));
        let rows = if is_direct { rows_of(&targets, ty) } else { rows_in(self.scratch(words(size))) };
        if let Some(start) = self.kernel_parameter_word(from, size) {
            self.read_parameters(start, &rows);
        } else {
            let at = self.address(from, space_of(it)?)?;
            if one_of(it, "volatile mmio relaxed acquire cv").is_some() {
                self.step(move |context, lanes| {
                    context.watch(&at, lanes);
                    Ok(())
                });
            }
            self.transfer(at, size, &rows, Access::Read)?;
        }
        if it.has("acquire") {
            self.order(Ordering::Acquire);
        }
        if !is_direct {
            return self.unpack(&targets, ty, &rows, 0);
        }
        targets.into_iter().for_each(|target| self.extend(target, ty));
        Some(())
    }

    pub(super) fn store(&mut self, it: &Instruction) -> Option<()> {
        let ([to, value, ..], true) = (&it.operands[..], is_plain(it, "")) else { return None };
        let ty = last_type(it)?;
        let values = self.sources(value, ty).filter(|values| values.len() == it.vector() as usize)?;
        if let Some((rows, offset)) = self.parameter_rows(to) {
            return self.pack(&rows, offset, &values, ty);
        }
        let (at, rows) = (self.address(to, space_of(it)?)?, self.packed(&values, ty)?);
        if it.has("release") {
            self.order(Ordering::Release);
        }
        self.transfer(at, ty.size() * values.len() as u64, &rows, Access::Write)
    }

    /// `membar` and `fence`. A cluster runs on one host thread, so only wider scopes need anything.
    pub(super) fn fence(&mut self, it: &Instruction) -> Option<()> {
        if one_of(it, "cta cluster").is_none() {
            self.order(Ordering::SeqCst);
        }
        Some(())
    }

    fn order(&mut self, ordering: Ordering) {
        self.step(move |_, _| {
            fence(ordering);
            Ok(())
        });
    }

    /// For `[name+offset]` in a `.param` variable that lives in rows, those rows and the offset.
    fn parameter_rows(&self, operand: &Operand) -> Option<(Vec<Slot>, usize)> {
        let Operand::Address(base, offset) = operand else { return None };
        let Operand::Symbol(name, _) = &**base else { return None };
        let span = self.frame.variables.get(name).filter(|_| !self.frame.locals.offsets.contains_key(name))?;
        Some((rows_in(*span), *offset as usize))
    }

    /// For a sound read of whole words of a kernel's parameters, the index of the first.
    fn kernel_parameter_word(&self, operand: &Operand, size: u64) -> Option<usize> {
        let Operand::Address(base, offset) = operand else { return None };
        let Operand::Symbol(name, _) = &**base else { return None };
        let start = self.frame.kernel_parameters.get(name)?.checked_add_signed(*offset)?;
        (size >= 4 && start.is_multiple_of(4) && start + size <= self.function.param_layout().1)
            .then_some(start as usize / 4)
    }

    fn read_parameters(&mut self, start: usize, rows: &[Slot]) {
        let rows: Box<[Slot]> = rows.into();
        self.push(vectorized(
            #[inline(always)]
            move |context, lanes| {
                for (&row, &word) in rows.iter().zip(&context.grid.parameters.words()[start..]) {
                    context.registers.write(row, &Row::splat(word), lanes);
                }
                Ok(())
            },
        ));
    }

    /// Copies a parameter or a result whose address is taken between its rows and local memory.
    pub(super) fn spill(&mut self, rows: Span, offset: u32, access: Access) {
        let base = self.uniform(|context| context.local_base.into()).slot;
        for (word, row) in rows_in(rows).into_iter().enumerate() {
            let at = Address { space: Space::Local, base, wide: false, offset: u64::from(offset) + 4 * word as u64 };
            self.transfer(at, 4, &[row], access);
        }
    }

    /// Moves `size` bytes for each lane between memory and `rows`. A read of less than a word is extended with zeros.
    pub(super) fn transfer(&mut self, mut at: Address, size: u64, rows: &[Slot], access: Access) -> Option<()> {
        let step = match size {
            1 => mover::<u8, 1>(at, rows, access),
            2 => mover::<u16, 1>(at, rows, access),
            #[cfg(target_arch = "x86_64")]
            4 => mover::<u32, 1>(at, rows, access).map(|general| super::words::mover(at, rows[0], access, general)),
            #[cfg(not(target_arch = "x86_64"))]
            4 => mover::<u32, 1>(at, rows, access),
            8 => mover::<u64, 2>(at, rows, access),
            16 => mover::<Sixteen, 4>(at, rows, access),
            32 => {
                // The first half of a load may overwrite the address.
                let base = self.scratch(2);
                self.copy(&rows_in(base), &rows_in(Span { slot: at.base, words: 1 + usize::from(at.wide) }));
                at.base = base.slot;
                self.step(move |context, lanes| {
                    each(lanes).try_for_each(|lane| {
                        context.pointer(at.space, context.address(&at, lane), 32, access, lane).map(drop)
                    })
                });
                self.transfer(at, 16, rows.get(..4)?, access)?;
                return self.transfer(Address { offset: at.offset.wrapping_add(16), ..at }, 16, rows.get(4..)?, access);
            }
            _ => None,
        };
        self.push(step?);
        Some(())
    }
}

/// `T` is plain data of the access's size, which `N` words hold.
fn mover<T: Copy + 'static, const N: usize>(at: Address, rows: &[Slot], access: Access) -> Option<Step> {
    const { assert!(size_of::<T>() <= 4 * N) };
    let rows: [Slot; N] = rows.try_into().ok()?;
    Some(vectorized(
        #[inline(always)]
        move |context, mut lanes| {
            let mut place = Located::NOWHERE;
            while lanes != 0 {
                context.locate(&at, size_of::<T>() as u32, access, lanes, &mut place)?;
                // SAFETY: `locate` has just placed accesses of this size and kind.
                unsafe {
                    match access {
                        Access::Read => load::<T, N>(&place, &mut context.registers, &rows),
                        _ => store::<T, N>(&place, &context.registers, &rows),
                    }
                }
                lanes &= !place.lanes;
            }
            Ok(())
        },
    ))
}

/// # Safety
/// The lanes of `place` must be valid for reading a `T`, which `N` words hold.
#[inline(always)]
unsafe fn load<T: Copy, const N: usize>(place: &Located, registers: &mut Registers, rows: &[Slot; N]) {
    let (host, offsets) = (place.host, &place.offsets.0);
    let read = move |lane: usize| {
        let mut words = [0u32; N];
        // SAFETY: the caller's promise.
        unsafe {
            words.as_mut_ptr().cast::<T>().write_unaligned(host.add(offsets[lane] as usize).cast::<T>().read_volatile())
        };
        words
    };
    match (place.pattern, place.lanes) {
        (Pattern::Same, lanes) => {
            for (&row, word) in rows.iter().zip(read(lanes.trailing_zeros() as usize % LANES)) {
                registers.write(row, &Row::splat(word), lanes);
            }
        }
        (Pattern::Run, Mask::MAX) if size_of::<T>() == 4 => {
            // SAFETY: these are the 32 lanes' own words.
            registers.write(rows[0], &Row(unsafe { place.pointer::<[u32; LANES]>(0).read() }), !0);
        }
        _ => {
            // Copies, which a store to a row is known not to change.
            let (mut registers, rows) = (*registers, *rows);
            let mut load = move |lane| {
                for (row, word) in rows.into_iter().zip(read(lane)) {
                    registers.set_word(row, lane, word);
                }
            };
            if place.lanes == !0 {
                for lane in 0..LANES {
                    load(lane);
                }
            } else {
                for lane in each(place.lanes) {
                    load(lane);
                }
            }
        }
    }
}

/// # Safety
/// The lanes of `place` must be valid for writing a `T`, which `N` words hold.
#[inline(always)]
unsafe fn store<T: Copy, const N: usize>(place: &Located, registers: &Registers, rows: &[Slot; N]) {
    let values = rows.map(|row| registers.row(row));
    // SAFETY: the caller's promise; and a run of all lanes is their 32 words.
    unsafe {
        if size_of::<T>() == 4 && place.pattern == Pattern::Run && place.lanes == !0 {
            return place.pointer::<[u32; LANES]>(0).write(values[0].0);
        }
        for lane in each(place.lanes) {
            let words = values.map(|row| row.0[lane]);
            place.pointer::<T>(lane).write_volatile(words.as_ptr().cast::<T>().read_unaligned());
        }
    }
}
