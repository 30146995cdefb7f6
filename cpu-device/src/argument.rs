//! Turns C arguments into safe ones, so that the API's functions state their checks in their signatures.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::NonNull;

use ptxsan_driver::CUresult;

use crate::{Result, require};

/// What an argument of the C type `C` can become.
pub trait FromC<C>: Sized {
    /// Fails on a null pointer or a stale handle.
    ///
    /// # Safety
    /// A pointer that is not null is valid for the use that `Self` makes of it, until the call returns.
    unsafe fn from_c(value: C) -> Result<Self>;
}

impl<T: Copy> FromC<T> for T {
    unsafe fn from_c(value: T) -> Result<T> {
        Ok(value)
    }
}

impl<T> FromC<*const T> for &T {
    unsafe fn from_c(value: *const T) -> Result<Self> {
        // SAFETY: the caller promises a valid pointer or null.
        unsafe { value.as_ref() }.ok_or(CUresult::INVALID_VALUE)
    }
}

impl<T> FromC<*mut T> for &mut T {
    unsafe fn from_c(value: *mut T) -> Result<Self> {
        // SAFETY: the caller promises a valid pointer or null.
        unsafe { value.as_mut() }.ok_or(CUresult::INVALID_VALUE)
    }
}

impl FromC<*const c_char> for &CStr {
    unsafe fn from_c(value: *const c_char) -> Result<Self> {
        require(!value.is_null())?;
        // SAFETY: the caller promises a C string.
        Ok(unsafe { CStr::from_ptr(value) })
    }
}

impl FromC<*const c_char> for &Path {
    unsafe fn from_c(value: *const c_char) -> Result<Self> {
        // SAFETY: the same promise.
        Ok(Path::new(OsStr::from_bytes(unsafe { <&CStr>::from_c(value) }?.to_bytes())))
    }
}

/// Where a result goes.
pub struct Out<T>(NonNull<T>);

impl<T> Out<T> {
    /// # Safety
    /// `pointer` is null, or valid for a write while the result lives.
    pub unsafe fn new(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    /// Always succeeds, so that it can end a function.
    pub fn set(self, value: T) -> Result {
        // SAFETY: `new` was promised that.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// # Safety
    /// There is room for a `U`.
    pub unsafe fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    /// # Safety
    /// There is room for a `U`.
    pub unsafe fn set_as<U>(self, value: U) -> Result {
        Out(self.0.cast()).set(value)
    }

    /// # Safety
    /// There is room for all of `values`.
    pub unsafe fn set_all(self, values: impl IntoIterator<Item = T>) -> Result {
        // SAFETY: the caller promises the room.
        values.into_iter().enumerate().try_for_each(|(index, value)| Self(unsafe { self.0.add(index) }).set(value))
    }
}

impl Out<c_char> {
    /// Writes as much of `text` as fits, and a NUL.
    ///
    /// # Safety
    /// There is room for `capacity` bytes.
    pub unsafe fn set_text(self, capacity: usize, text: &str) -> Result {
        require(capacity > 0)?;
        let text = &text[..text.floor_char_boundary(capacity - 1)];
        // SAFETY: these are at most `capacity` bytes.
        unsafe { self.set_all(text.bytes().chain([0]).map(|byte| byte as c_char)) }
    }
}

/// Writes a result that the caller need not ask for.
pub fn set_optional<T>(out: Option<Out<T>>, value: T) -> Result {
    out.map_or(Ok(()), |out| out.set(value))
}

impl<T> FromC<*mut T> for Out<T> {
    unsafe fn from_c(value: *mut T) -> Result<Self> {
        // SAFETY: the caller promises a valid pointer or null.
        unsafe { Self::new(value) }.ok_or(CUresult::INVALID_VALUE)
    }
}

impl<T> FromC<*mut T> for Option<Out<T>> {
    unsafe fn from_c(value: *mut T) -> Result<Self> {
        // SAFETY: the caller promises a valid pointer or null.
        Ok(unsafe { Out::new(value) })
    }
}

/// A C array. An empty one may be null.
///
/// # Safety
/// `first` is null, or points to `count` values that stay unchanged for `'a`.
pub unsafe fn array<'a, T>(first: *const T, count: usize) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    require(!first.is_null())?;
    // SAFETY: the caller promises that.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}
