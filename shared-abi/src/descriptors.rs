//! What ptxsan knows of tensor maps, textures and surfaces, which NVIDIA keeps opaque.
//!
//! A context has two hashed tables of [`Entry`]s in device memory, one after the other. The host writes the first, when
//! the program makes a descriptor through the Driver API. Kernels write the second, when they change a tensor map. A map
//! is found by its contents, so it may be copied anywhere; a texture or a surface by its handle.
//!
//! Nobody takes a lock, and a full window gives up its oldest entry. So a reader copies an entry and then tests its
//! [seal](Description::seal). What is not found is never guessed: its use is listed as unchecked.

use bytemuck::{Pod, Zeroable};

use crate::check::Origin;
use crate::mix;

/// The number of entries in each table: a power of two.
pub const ENTRIES: u32 = 1 << 14;
/// An entry is at one of this many [places](place).
pub const WINDOW: u32 = 16;
/// The number of `u64`s in a tensor map.
pub const MAP_WORDS: usize = 16;
/// The most axes that a tensor has.
pub const MAX_RANK: usize = 5;

/// A place in a table.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Entry {
    /// 0 while the place is free.
    pub key: u64,
    /// [`Description::seal`].
    pub seal: u64,
    /// When it was last written, in the writer's own terms.
    pub time: u64,
    /// What the key stands for.
    pub description: Description,
}

/// The memory behind a descriptor. Axis 0 is the innermost.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Description {
    /// Of the first element; for a CUDA array, its handle.
    pub address: u64,
    /// Bytes from one element to the next, along each axis after the first.
    pub strides: [u64; MAX_RANK - 1],
    /// The last index along each axis.
    pub last: [u32; MAX_RANK],
    /// Elements that a copy spans along each axis. For im2col, the channels and the pixels of a column.
    pub box_dims: [u32; MAX_RANK],
    /// A copy takes every so many elements.
    pub steps: [u32; MAX_RANK],
    /// One of the constants of this type.
    pub kind: u32,
    /// Bytes in an element or a texel; 0 for a packed type.
    pub element_size: u32,
    /// Nonzero for an interleaved layout.
    pub interleave: u32,
    /// For im2col, what moves the lower corner of the bounding box from that of the tensor, along W, H and D.
    pub lower: [i32; 3],
    /// The same for the upper corner.
    pub upper: [i32; 3],
}

impl Description {
    /// Nothing is known.
    pub const UNKNOWN: u32 = 0;
    /// A tiled tensor map.
    pub const TILED: u32 = 1;
    /// An im2col tensor map.
    pub const IM2COL: u32 = 2;
    /// A texture over linear memory.
    pub const LINEAR: u32 = 3;
    /// A texture over pitched memory.
    pub const PITCHED: u32 = 4;
    /// A texture or a surface over a CUDA array.
    pub const ARRAY: u32 = 5;
    /// The same, once the array has been destroyed.
    pub const DESTROYED: u32 = 6;

    /// The number of `u64`s in one.
    pub const WORDS: usize = size_of::<Self>() / 8;

    /// A map of 128 zeros. Compilers start from one, and leave alone the fields that are to keep their least values.
    pub const ZEROED_MAP: Self = Self {
        address: 0,
        strides: [0; _],
        last: [0; _],
        box_dims: [1; _],
        steps: [1; _],
        kind: Self::TILED,
        element_size: 1,
        interleave: 0,
        lower: [0; _],
        upper: [0; _],
    };

    /// What ties a description to its key, so that a reader can tell one that is half written.
    pub fn seal(&self, key: u64) -> u64 {
        let words: &[u64; Self::WORDS] = bytemuck::cast_ref(self);
        words.iter().fold(key, |seal, &word| mix(seal, word))
    }
}

/// The index in a table at which a key is looked for at this attempt.
#[inline(always)]
pub const fn place(key: u64, probe: u32) -> u32 {
    ((key >> 32) as u32).wrapping_add(probe) % ENTRIES
}

/// The key of the tensor map that has these words. Every copy computes it, so it is NH: one product for each word.
#[inline(always)]
pub fn map_key(word: impl Fn(usize) -> u64) -> u64 {
    /// CUTLASS and Triton clear this bit of the second word after encoding, to work around a bug of the driver's.
    const PATCHED: u64 = 1 << 21;
    let mut sum = 0u64;
    macro_rules! add {
        ($($index:literal)*) => {$(
            let (bits, salt) = (word($index) & if $index == 1 { !PATCHED } else { !0 }, const { mix(mix(1, $index << 8), 1) });
            let [low, high] = [0, 32].map(|shift| ((bits >> shift) as u32).wrapping_add((salt >> shift) as u32));
            sum = sum.wrapping_add(u64::from(low) * u64::from(high));
        )*};
    }
    add!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
    mix(0, sum) | 1
}

/// The key of a texture or a surface, in the context whose [`Control`](crate::control::Control) is at that address.
#[inline(always)]
pub const fn object_key(control: u64, handle: u64, is_surface: bool) -> u64 {
    mix(mix(mix(0, control), handle), is_surface as u64) | 1
}

/// The local memory in which checked code asks the runtime about a descriptor.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// Answered: the first byte of global memory that the instruction touches.
    pub address: u64,
    /// Answered: the bytes from there to the last, or 0 if nothing needs a check.
    pub size: u64,
    /// Answered: the base for that check.
    pub base: u64,
    /// Answered: its origin.
    pub origin: Origin,
    /// Answered: the bytes of a copy's box in shared memory.
    pub shared_size: u64,
    /// Given: a copy's coordinates.
    pub corner: [i32; MAX_RANK],
    /// Given: its im2col offsets.
    pub offsets: [u32; 3],
    /// The runtime's copy of an entry. While a kernel replaces the fields of a map, it replaces them here too.
    pub description: Description,
}

/// What a thread remembers of the last map that one copy used, if the whole tensor is in live memory.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug)]
pub struct Remembered {
    /// The map's key, or 0.
    pub key: u64,
    /// [`Query::shared_size`].
    pub shared_size: u64,
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_bit_of_a_map_but_the_patched_one_changes_its_key() {
        let with_bit = |bit: usize| map_key(|index| u64::from(index == bit / 64) << (bit % 64));
        let keys: BTreeSet<u64> = (0..64 * MAP_WORDS).map(with_bit).collect();
        assert_eq!(keys.len(), 64 * MAP_WORDS);
        assert_eq!(with_bit(64 + 21), map_key(|_| 0));
    }
}
