//! The arithmetic of tensor cores, in single precision: 16 rows of A times 8 columns of B at a time, in SIMD.
//!
//! Products of these formats are exact in `f32`, and so are the sums of small integers. A GPU also sums in `f32`, in an
//! order that PTX leaves open.

use std::hint::black_box;
use std::mem::MaybeUninit;

use ptxsan_ptx::op::Element;

use super::fragment::Encoding;
use super::half;
use super::vector::canonical;
use crate::registers::{LANES, Registers, Row, Slot};

pub const ROWS: usize = 16;
/// The most terms in a sum.
const DEPTH: usize = 256;

/// A column of A.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Column(pub [f32; ROWS]);

/// Room for the columns of A.
pub struct Columns([MaybeUninit<Column>; DEPTH]);

/// Products as the bits of `f32`, in the four registers of an accumulator's 16 by 8 tile.
pub type Tile = [Row; 4];

/// How the elements of a factor lie in a word.
#[derive(Clone, Copy)]
pub enum Factor {
    F16,
    Bf16,
    Tf32,
    /// Of 8 bits or fewer, with the value of each.
    Narrow(u32, &'static [f32; 256]),
}

impl Factor {
    /// `None` if single precision does not hold its products.
    pub fn of(element: Element) -> Option<Self> {
        static TABLES: [std::sync::OnceLock<[f32; 256]>; 7] = [const { std::sync::OnceLock::new() }; 7];
        use Element::*;
        Some(match element {
            F16 => Self::F16,
            Bf16 => Self::Bf16,
            Tf32 => Self::Tf32,
            _ => {
                let index = [E4m3, E5m2, S8, U8, S4, U4, B1].iter().position(|&it| it == element)?;
                let (encoding, mask) = (Encoding::new(element)?, !(!0 << element.bits()));
                let values = || std::array::from_fn(|bits| encoding.decode(bits as u64 & mask) as f32);
                Self::Narrow(element.bits(), TABLES[index].get_or_init(values))
            }
        })
    }

    /// Elements in a word.
    #[inline(always)]
    pub fn packed(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::Tf32 => 1,
            Self::Narrow(bits, _) => 32 / bits as usize,
        }
    }

    /// Element `at` of each word.
    #[inline(always)]
    fn decode<const N: usize>(self, words: &[u32; N], at: usize) -> [f32; N] {
        #[inline(always)]
        fn each<const N: usize>(words: &[u32; N], decode: impl Fn(u32) -> f32) -> [f32; N] {
            let mut values = [0.0; N];
            for index in 0..N {
                values[index] = decode(words[index]);
            }
            values
        }
        let at = at as u32;
        match self {
            Self::F16 => each(words, |word| half::widen(word.wrapping_shr(16 * at))),
            Self::Bf16 => each(words, |word| f32::from_bits(word.wrapping_shr(16 * at) << 16)),
            Self::Tf32 => each(words, |word| f32::from_bits(word >> 13 << 13)),
            Self::Narrow(bits, values) => each(words, |word| values[usize::from(word.wrapping_shr(bits * at) as u8)]),
        }
    }
}

impl Columns {
    #[inline(always)]
    pub fn new() -> Self {
        Self([const { MaybeUninit::uninit() }; DEPTH])
    }

    /// Decodes A. `registers(i)` gives the two that hold the upper and the lower rows of its tiles number `i`.
    #[inline(always)]
    pub fn decode<'r>(
        &mut self,
        factor: Factor,
        tiles: usize,
        registers: impl Fn(usize) -> [&'r Row; 2],
    ) -> &mut [Column] {
        let packed = factor.packed();
        let columns = &mut self.0[..tiles * 4 * packed];
        for (tile, columns) in columns.chunks_exact_mut(4 * packed).enumerate() {
            let [upper, lower] = registers(tile);
            let mut words = [[0; ROWS]; 4];
            for row in 0..8 {
                for (lane, words) in words.iter_mut().enumerate() {
                    (words[row], words[row + 8]) = (upper.0[4 * row + lane], lower.0[4 * row + lane]);
                }
            }
            for (words, columns) in black_box(&words).iter().zip(columns.chunks_exact_mut(packed)) {
                for (at, column) in columns.iter_mut().enumerate() {
                    column.write(Column(factor.decode(words, at)));
                }
            }
        }
        // SAFETY: the loops have written each of them.
        unsafe { columns.assume_init_mut() }
    }
}

/// `sums` plus four columns of A, each times its row of `values`, which has 8 columns of B one after the other.
#[inline(always)]
fn accumulate(mut sums: [Column; 8], columns: [&Column; 4], values: &[f32; LANES], fused: impl Fused) -> [Column; 8] {
    for (lane, column) in columns.into_iter().enumerate() {
        for (index, sum) in sums.iter_mut().enumerate() {
            *sum = fused(column, values[4 * index + lane], sum);
        }
    }
    sums
}

/// `column * value + sum`
trait Fused: Fn(&Column, f32, &Column) -> Column + Copy {}

impl<F: Fn(&Column, f32, &Column) -> Column + Copy> Fused for F {}

/// The columns of a product. `b` has, for each tile, one row of values for each of the `packed` elements in a word.
#[inline(always)]
fn sum_with(a: &[Column], b: &[[f32; LANES]], packed: usize, fused: impl Fused) -> [Column; 8] {
    let mut sums = [Column([0.0; ROWS]); 8];
    for (columns, rows) in a.chunks_exact(4 * packed).zip(b.chunks_exact(packed)) {
        for (at, values) in rows.iter().enumerate() {
            let columns = [&columns[at], &columns[packed + at], &columns[2 * packed + at], &columns[3 * packed + at]];
            sums = accumulate(sums, columns, values, fused);
        }
    }
    sums
}

/// [`sum_with`] in the widest vectors that there are. Left to itself, the compiler vectorizes across the wrong loop.
#[inline(always)]
fn sum(a: &[Column], b: &[[f32; LANES]], packed: usize) -> [Column; 8] {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::*;

        use bytemuck::must_cast;

        #[target_feature(enable = "avx512f")]
        fn with_avx512(a: &[Column], b: &[[f32; LANES]], packed: usize) -> [Column; 8] {
            sum_with(a, b, packed, |column: &Column, value: f32, sum: &Column| {
                let mut result = Column([0.0; ROWS]);
                // SAFETY: a column is one vector, and as aligned.
                unsafe {
                    let (column, sum) = (_mm512_load_ps(column.0.as_ptr()), _mm512_load_ps(sum.0.as_ptr()));
                    _mm512_store_ps(result.0.as_mut_ptr(), _mm512_fmadd_ps(column, _mm512_set1_ps(value), sum));
                }
                result
            })
        }
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2(a: &[Column], b: &[[f32; LANES]], packed: usize) -> [Column; 8] {
            sum_with(a, b, packed, |column: &Column, value: f32, sum: &Column| {
                let ([column, sum], value) =
                    (must_cast::<_, [[__m256; 2]; 2]>([column.0, sum.0]), _mm256_set1_ps(value));
                Column(must_cast([
                    _mm256_fmadd_ps(column[0], value, sum[0]),
                    _mm256_fmadd_ps(column[1], value, sum[1]),
                ]))
            })
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: this CPU has the feature.
            return unsafe { with_avx512(a, b, packed) };
        } else if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: this CPU has both features.
            return unsafe { with_avx2(a, b, packed) };
        }
    }
    portable(a, b, packed)
}

#[inline(never)]
fn portable(a: &[Column], b: &[[f32; LANES]], packed: usize) -> [Column; 8] {
    sum_with(a, b, packed, |column: &Column, value: f32, sum: &Column| {
        Column(std::array::from_fn(|row| column.0[row].mul_add(value, sum.0[row])))
    })
}

/// `a` times 8 columns of B, of which `register(i)` gives tile number `i`.
#[inline(always)]
pub fn multiply<'r>(a: &[Column], factor: Factor, register: impl Fn(usize) -> &'r Row) -> Tile {
    let (mut b, packed) = ([const { MaybeUninit::<[f32; LANES]>::uninit() }; DEPTH / 4], factor.packed());
    let b = &mut b[..a.len() / 4];
    for (index, values) in b.iter_mut().enumerate() {
        values.write(factor.decode(&register(index >> packed.trailing_zeros()).0, index & (packed - 1)));
    }
    // SAFETY: the loop has written each of them.
    let sums = sum(a, unsafe { b.assume_init_ref() }, packed);
    let mut tile = [Row::ZERO; 4];
    for (index, register) in tile.iter_mut().enumerate() {
        *register = Row::from_fn(
            #[inline(always)]
            |lane| sums[lane % 4 * 2 + index % 2].0[index / 2 * 8 + lane / 4].to_bits(),
        );
    }
    tile
}

/// What the elements of C or D are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sum {
    F32,
    F16,
    S32 { saturates: bool },
}

impl Sum {
    pub fn of(element: Element, saturates: bool) -> Option<Self> {
        match (element, saturates) {
            (Element::F32, false) => Some(Self::F32),
            (Element::F16, false) => Some(Self::F16),
            (Element::S32, _) => Some(Self::S32 { saturates }),
            _ => None,
        }
    }

    /// Those that a tile takes.
    pub fn registers(self) -> usize {
        if self == Self::F16 { 2 } else { 4 }
    }

    /// The tile in these registers, with halves widened.
    #[inline(always)]
    pub fn read(self, registers: &Registers, slots: &[Slot]) -> Tile {
        let mut tile = [Row::ZERO; 4];
        for (index, row) in tile.iter_mut().enumerate() {
            *row = match self {
                Self::F16 => {
                    let (words, shift) = (registers.row(slots[index / 2]), 16 * (index as u32 % 2));
                    Row::from_fn(|lane| half::widen(words.0[lane].wrapping_shr(shift)).to_bits())
                }
                _ => *registers.row(slots[index]),
            };
        }
        tile
    }

    /// Adds what [`Sum::read`] gave to `products`, and writes that to these registers.
    #[inline(always)]
    pub fn write(self, registers: &mut Registers, slots: &[Slot], [addends, products]: [&Tile; 2], lanes: u32) {
        let real = |index: usize, lane: usize| {
            f32::from_bits(addends[index].0[lane]) + f32::from_bits(products[index].0[lane])
        };
        let integers =
            |index: usize, lane: usize| (addends[index].0[lane] as i32, f32::from_bits(products[index].0[lane]) as i32);
        for (index, &slot) in slots.iter().enumerate().take(self.registers()) {
            let row = match self {
                Self::F32 => Row::from_fn(|lane| canonical(real(index, lane)) as u32),
                Self::F16 => Row::from_fn(|lane| {
                    half::narrow(real(2 * index % 4, lane)) | half::narrow(real((2 * index + 1) % 4, lane)) << 16
                }),
                Self::S32 { saturates } => Row::from_fn(|lane| match integers(index, lane) {
                    (addend, product) if saturates => addend.saturating_add(product) as u32,
                    (addend, product) => addend.wrapping_add(product) as u32,
                }),
            };
            registers.write(slot, &row, lanes);
        }
    }
}
