//! Descriptors, each a list of attributes.
//!
//! A program may give a descriptor room of its own, and copy it. So the values lie in that room, back to back, and
//! each list fits the structure that the headers of CUDA 12.0 declare for it.

use std::marker::PhantomData;

use crate::{Error, Result, Status, put, require};

/// One attribute of the descriptors of kind `K`.
pub struct Attribute<K>(u32, PhantomData<K>);

/// A kind of descriptor.
pub trait Kind {
    /// Each attribute's number, size and default.
    const ATTRIBUTES: &[(u32, usize, i64)];
}

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident { $($($name:ident =)? $number:literal: $ty:ty = $default:expr,)* })*) => {$(
        $(#[$doc])*
        pub struct $kind;

        impl Kind for $kind {
            const ATTRIBUTES: &[(u32, usize, i64)] = &[$(($number, size_of::<$ty>(), $default)),*];
        }

        impl $kind {$($(
            /// As the header names it.
            pub const $name: Attribute<Self> = Attribute($number, PhantomData);
        )?)*}
    )*};
}

kinds! {
    /// `cublasLtMatrixLayout_t`.
    Layout {
        TYPE = 0: u32 = 0, ORDER = 1: i32 = 0, ROWS = 2: u64 = 0, COLS = 3: u64 = 0, LD = 4: i64 = 0,
        BATCH_COUNT = 5: i32 = 1, STRIDED_BATCH_OFFSET = 6: i64 = 0, 7: i64 = 0, BATCH_MODE = 8: u32 = 0,
    }
    /// `cublasLtMatmulDesc_t`.
    Matmul {
        COMPUTE_TYPE = 0: i32 = 0, SCALE_TYPE = 1: i32 = 0, POINTER_MODE = 2: i32 = 0, TRANSA = 3: i32 = 0,
        TRANSB = 4: i32 = 0, TRANSC = 5: i32 = 0, FILL_MODE = 6: i32 = 2, EPILOGUE = 7: u32 = 1,
        BIAS_POINTER = 8: u64 = 0, BIAS_BATCH_STRIDE = 10: i64 = 0, EPILOGUE_AUX_POINTER = 11: u64 = 0,
        EPILOGUE_AUX_LD = 12: i64 = 0, EPILOGUE_AUX_BATCH_STRIDE = 13: i64 = 0, ALPHA_VECTOR_BATCH_STRIDE = 14: i64 = 0,
        15: i32 = 0, A_SCALE_POINTER = 17: u64 = 0, B_SCALE_POINTER = 18: u64 = 0, C_SCALE_POINTER = 19: u64 = 0,
        D_SCALE_POINTER = 20: u64 = 0, AMAX_D_POINTER = 21: u64 = 0, EPILOGUE_AUX_DATA_TYPE = 22: i32 = -1,
        EPILOGUE_AUX_SCALE_POINTER = 23: u64 = 0, EPILOGUE_AUX_AMAX_POINTER = 24: u64 = 0, 25: i8 = 0,
        BIAS_DATA_TYPE = 26: i32 = -1, 31: i32 = 0, 32: i32 = 0, 33: i32 = 0, 34: i32 = 0, 35: i32 = 0,
        D_OUT_SCALE_POINTER = 36: u64 = 0, 37: i32 = 0,
    }
    /// `cublasLtMatmulPreference_t`. Our one algorithm suits any.
    Preference {
        0: u32 = 0, 1: u64 = 0, 3: u32 = 7, 5: u32 = 256, 6: u32 = 256, 7: u32 = 256, 8: u32 = 256, 9: f32 = 0,
        12: u64 = -1,
    }
    /// `cublasLtMatmulAlgo_t`. No configuration changes the result.
    Algorithm {
        ID = 0: i32 = 0, 1: u32 = 0, 2: i32 = 1, 3: u32 = 0, 4: u32 = 0, 5: u32 = 0, 6: u32 = 0, 7: u16 = 0, 8: u16 = 0,
    }
}

/// As large as the largest of the headers' structures, so that a program can copy one that we made.
type Room = [u64; 32];

/// A program's pointer to a descriptor. Holding one promises that it is null, or points to room for its kind.
#[repr(transparent)]
pub struct Descriptor<K>(*mut u8, PhantomData<K>);

impl<K> Clone for Descriptor<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for Descriptor<K> {}

impl<K: Kind> Descriptor<K> {
    /// Makes one, and has `initialize` fill it in.
    ///
    /// # Safety
    /// `out` is null or valid for a write.
    pub unsafe fn create(out: *mut Self, initialize: impl FnOnce(Self, usize) -> Result) -> Result {
        require(!out.is_null(), "place for its result")?;
        let descriptor = Self(Box::into_raw(Box::<Room>::default()).cast(), PhantomData);
        // SAFETY: as the caller promises.
        initialize(descriptor, size_of::<Room>()).and(unsafe { put(out, descriptor) })
    }

    /// Frees it.
    ///
    /// # Safety
    /// It is null, or is from [`Descriptor::create`] and is not used again.
    pub unsafe fn destroy(self) -> Result {
        if !self.0.is_null() {
            // SAFETY: as the caller promises.
            drop(unsafe { Box::from_raw(self.0.cast::<Room>()) });
        }
        Ok(())
    }

    /// The one in this room.
    pub(crate) fn within(room: &mut [u64; 8]) -> Self {
        Self(room.as_mut_ptr().cast(), PhantomData)
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Gives each attribute its default, or its value in `given`. The room has `size` bytes.
    pub fn initialize(self, size: usize, given: &[(Attribute<K>, i64)]) -> Result {
        require(size >= K::ATTRIBUTES.iter().map(|(_, size, _)| size).sum(), "size")?;
        K::ATTRIBUTES.iter().try_for_each(|&(number, size, default)| {
            let value = given.iter().find(|(attribute, _)| attribute.0 == number).map_or(default, |given| given.1);
            // SAFETY: no attribute has more than 8 bytes.
            unsafe { self.set(number, value.to_le_bytes().as_ptr(), size) }
        })
    }

    fn place(self, number: u32) -> Result<(*mut u8, usize)> {
        require(!self.is_null(), "descriptor")?;
        let index = K::ATTRIBUTES.iter().position(|attribute| attribute.0 == number);
        let index = index.ok_or_else(|| Error::Lacking(format!("attribute {number}")))?;
        let offset = K::ATTRIBUTES[..index].iter().map(|(_, size, _)| size).sum();
        Ok((self.0.wrapping_add(offset), K::ATTRIBUTES[index].1))
    }

    /// Changes an attribute.
    ///
    /// # Safety
    /// `value` is null or has `size` bytes.
    pub unsafe fn set(self, number: u32, value: *const u8, size: usize) -> Result {
        let (place, own_size) = self.place(number)?;
        require(!value.is_null() && size == own_size, "buffer or size for the attribute")?;
        // SAFETY: the place is in the descriptor's room, and the caller answers for the value.
        unsafe { place.copy_from(value, size) };
        Ok(())
    }

    /// Reads an attribute, or with a `size` of 0 only says how large it is.
    ///
    /// # Safety
    /// `value` is null or has `size` bytes, and `written` is null or valid for a write.
    pub unsafe fn get(self, number: u32, value: *mut u8, size: usize, written: *mut usize) -> Result {
        let (place, own_size) = self.place(number)?;
        // SAFETY: the place is in the descriptor's room, and the caller answers for the others.
        unsafe {
            if size != 0 {
                require(!value.is_null() && size == own_size, "buffer or size for the attribute")?;
                value.copy_from(place, size);
            }
            if size != 0 && written.is_null() { Ok(()) } else { put(written, own_size) }
        }
    }

    /// An attribute's value, as a signed number.
    pub(crate) fn value(self, attribute: Attribute<K>) -> Result<i64> {
        let ((_, size), mut bytes) = (self.place(attribute.0)?, [0; 8]);
        // SAFETY: no attribute has more than 8 bytes.
        unsafe { self.get(attribute.0, bytes.as_mut_ptr(), size, std::ptr::null_mut()) }?;
        let unused = 64 - 8 * size;
        Ok(i64::from_le_bytes(bytes) << unused >> unused)
    }
}

/// `cublasLtMatmulHeuristicResult_t`.
#[derive(Default)]
#[repr(C)]
pub struct Heuristic {
    algorithm: [u64; 8],
    workspace_size: usize,
    state: Status,
    waves: f32,
    reserved: [i32; 4],
}

impl Heuristic {
    /// Our one algorithm, which needs no workspace.
    pub fn only() -> Result<Self> {
        let mut result = Self { waves: 1.0, ..Self::default() };
        Descriptor::<Algorithm>::within(&mut result.algorithm).initialize(size_of::<[u64; 8]>(), &[])?;
        Ok(result)
    }

    /// What stands after the last algorithm that was found.
    pub fn none() -> Self {
        Self { state: Status::NOT_INITIALIZED, ..Self::default() }
    }

    /// Copies all but the algorithm, which `cublasLtMatmulAlgoCheck` leaves alone.
    pub fn describe_in(self, other: &mut Self) {
        *other = Self { algorithm: other.algorithm, ..self };
    }
}
