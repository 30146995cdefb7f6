//! The general form of a load or store: moves each lane's element between memory and rows, a region at a time.
//!
//! No element, of up to 16 bytes, is split between two host accesses, as CUB's look-back needs of a status and its
//! value.

use std::mem::MaybeUninit;

use ptxsan_ptx::op::AccessKind;

use crate::address_pattern::Pattern;
use crate::code::{Step, vectorized};
use crate::memory::{Address, Located};
use crate::registers::{LANES, Registers, Row, Slot, each};

#[cfg(target_arch = "x86_64")]
pub type Sixteen = std::arch::x86_64::__m128i;
#[cfg(target_arch = "aarch64")]
pub type Sixteen = std::arch::aarch64::uint32x4_t;
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub type Sixteen = u128;

/// The elements of all lanes, side by side.
type Run = [Sixteen; LANES];

/// `T` is plain data of the access's size, which `N` words hold.
pub fn mover<T: Copy + 'static, const N: usize>(at: Address, rows: &[Slot], access: AccessKind) -> Option<Step> {
    const { assert!(size_of::<T>() <= 4 * N && size_of::<T>() <= 16) };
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
                        AccessKind::Read => load::<T, N>(&place, &mut context.registers, &rows),
                        _ => store::<T, N>(&place, &context.registers, &rows),
                    }
                }
                lanes &= !place.lanes;
            }
            Ok(())
        },
    ))
}

/// Where the accesses of all lanes start, if they follow one another in aligned pieces of 16 bytes.
#[inline(always)]
fn whole_run(place: &Located) -> Option<*mut Sixteen> {
    Some(place.pointer::<Sixteen>(0))
        .filter(|start| (place.pattern, place.lanes) == (Pattern::Run, !0) && start.is_aligned())
}

#[inline(always)]
fn words_of<T: Copy, const N: usize>(element: T) -> [u32; N] {
    const { assert!(size_of::<T>() <= 4 * N) };
    let mut words = [0; N];
    // SAFETY: the words have room for it.
    unsafe { words.as_mut_ptr().cast::<T>().write_unaligned(element) };
    words
}

/// # Safety
/// The lanes of `place` must be valid for reading a `T`, which `N` words hold.
#[inline(always)]
unsafe fn load<T: Copy, const N: usize>(place: &Located, registers: &mut Registers, rows: &[Slot; N]) {
    let (host, offsets) = (place.host, &place.offsets.0);
    // SAFETY: the caller's promise.
    let read =
        move |lane: usize| words_of::<T, N>(unsafe { host.add(offsets[lane] as usize).cast::<T>().read_volatile() });
    match (place.pattern, place.lanes) {
        (Pattern::Same, lanes) => {
            for (&row, word) in rows.iter().zip(read(lanes.trailing_zeros() as usize % LANES)) {
                registers.write(row, &Row::splat(word), lanes);
            }
        }
        _ if let Some(start) = whole_run(place) => {
            let mut run = MaybeUninit::<Run>::uninit();
            for piece in 0..LANES * size_of::<T>() / 16 {
                // SAFETY: these are the lanes' own bytes, and `run` has room for them.
                unsafe { run.as_mut_ptr().cast::<Sixteen>().add(piece).write(start.add(piece).read_volatile()) };
            }
            for (word, &row) in rows.iter().enumerate() {
                // SAFETY: each lane's element has just been written.
                let element = |lane| unsafe { run.as_ptr().cast::<T>().add(lane).read() };
                registers.write(row, &Row::from_fn(|lane| words_of::<T, N>(element(lane))[word]), !0);
            }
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
    let element = |lane: usize| {
        let words = values.map(|row| row.0[lane]);
        // SAFETY: `N` words hold a `T`.
        unsafe { words.as_ptr().cast::<T>().read_unaligned() }
    };
    let Some(start) = whole_run(place) else {
        // SAFETY: the caller's promise.
        return each(place.lanes).for_each(|lane| unsafe { place.pointer::<T>(lane).write_volatile(element(lane)) });
    };
    let mut run = MaybeUninit::<Run>::uninit();
    // SAFETY: `run` has room for all elements, the pieces are those that they fill, and these are the lanes' own bytes.
    unsafe {
        for lane in 0..LANES {
            run.as_mut_ptr().cast::<T>().add(lane).write(element(lane));
        }
        for piece in 0..LANES * size_of::<T>() / 16 {
            start.add(piece).write_volatile(run.as_ptr().cast::<Sixteen>().add(piece).read());
        }
    }
}
