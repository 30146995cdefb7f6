//! Typed device memory that frees itself.

use std::marker::PhantomData;

use bytemuck::Pod;
use ptxsan_host_rt::{DriverCall, Memory, Stack};

use crate::{Arg, Device, Report, Result};

/// An array in device memory, between redzones. Dropping it frees it.
#[derive(Debug)]
pub struct Buffer<T> {
    device: Device,
    /// 0 once it is freed or let go.
    address: u64,
    len: usize,
    element: PhantomData<T>,
}

impl Device {
    /// Allocates `len` zeroed elements.
    #[track_caller]
    #[inline(never)]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.alloc_unfilled(len)?;
        self.0.context.enter()?.zero(buffer.address, (len * size_of::<T>()) as u64).map(|()| buffer)
    }

    /// Internal, for the command: allocates `len` elements that hold whatever was in the memory.
    #[doc(hidden)]
    #[track_caller]
    #[inline(never)]
    pub fn alloc_unfilled<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let size = len.saturating_mul(size_of::<T>()) as u64;
        let address = self.0.sanitizer.allocate(Memory::Device, size, Stack::capture_with_caller())?;
        Ok(Buffer { device: self.clone(), address, len, element: PhantomData })
    }

    /// Allocates a copy of `data`.
    #[track_caller]
    #[inline(never)]
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let buffer = self.alloc_unfilled(data.len())?;
        buffer.write(data).map(|()| buffer)
    }
}

impl<T: Pod> Buffer<T> {
    /// The device address of the first element.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The buffer as a kernel's argument.
    pub fn arg(&self) -> Arg {
        Arg::address(self.address)
    }

    /// The buffer as a Rust kernel's `&[T]` or `&mut [T]`; see [`Arg::slice`].
    pub fn slice_arg(&self) -> Arg {
        Arg::slice(self.address, self.len)
    }

    /// Gives the buffer a name, which reports show.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.device.runtime().allocations.set_name(self.address, name);
        self
    }

    /// Overwrites the first elements. More than fit is [`Error::Reported`](crate::Error::Reported).
    #[track_caller]
    #[inline(never)]
    pub fn write(&self, data: &[T]) -> Result<()> {
        self.device.write(self.address, data)
    }

    /// Internal, for the command: repeats `pattern`, if it is not empty, until the buffer is full.
    #[doc(hidden)]
    #[track_caller]
    #[inline(never)]
    pub fn fill(&self, pattern: &[T]) -> Result<()> {
        let pattern = &pattern[..pattern.len().min(self.len)];
        self.write(pattern)?;
        let (mut filled, size, start) = (size_of_val(pattern), self.len * size_of::<T>(), self.address);
        let entered = self.device.0.context.enter()?;
        let (driver, stream) = (entered.driver(), entered.stream());
        if filled > 0 && 4 % filled == 0 && size >= 4 {
            let bytes: &[u8] = bytemuck::cast_slice(pattern);
            let word = u32::from_le_bytes(std::array::from_fn(|at| bytes[at % filled]));
            // SAFETY: the words are the buffer's.
            unsafe { driver.cuMemsetD32Async(start, word, size / 4, stream) }.of("cuMemsetD32Async")?;
            filled = size / 4 * 4;
        }
        while (1..size).contains(&filled) {
            let more = filled.min(size - filled);
            // SAFETY: both ranges are the buffer's, and they do not overlap.
            unsafe { driver.cuMemcpyDtoDAsync(start + filled as u64, start, more, stream) }.of("cuMemcpyDtoDAsync")?;
            filled += more;
        }
        entered.wait()
    }

    /// Copies the elements to the host.
    #[track_caller]
    #[inline(never)]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut data = vec![T::zeroed(); self.len];
        self.device.read(self.address, &mut data).map(|()| data)
    }

    /// Internal, for the command: what a copy to the host would report. The bytes then count as written.
    #[doc(hidden)]
    pub fn check_result(&self) -> Result<Vec<Report>> {
        let (observation, size) = (&self.device.runtime().observation, (self.len * size_of::<T>()) as u64);
        if !observation.has_unwritten(self.address, size) {
            return Ok(Vec::new());
        }
        let reports = self.device.download(self.address, &mut vec![T::zeroed(); self.len], Stack::default)?;
        observation.mark_written(self.address, size, true);
        Ok(reports)
    }

    /// Frees the buffer. Unlike dropping it, this returns any error.
    #[track_caller]
    #[inline(never)]
    pub fn free(mut self) -> Result<()> {
        self.device.free(std::mem::take(&mut self.address))
    }

    /// Lets go of the memory, which [`Device::free`] must then free.
    pub fn into_address(mut self) -> u64 {
        std::mem::take(&mut self.address)
    }
}

impl<T> Drop for Buffer<T> {
    #[inline(never)]
    fn drop(&mut self) {
        if self.address != 0 {
            // A double free still counts in the summary.
            let _ = self.device.free_from(self.address, Stack::capture());
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Device, DeviceChoice, Options};

    #[test]
    fn a_fill_repeats_any_pattern_to_any_length() {
        let device = Device::open(&Options::default().device(DeviceChoice::Cpu)).unwrap();
        for len in [0, 1, 3, 4, 7, 1000, (9 << 20) + 3] {
            let buffer = device.alloc::<u8>(len).unwrap();
            buffer.fill(&[]).unwrap();
            assert!(buffer.to_vec().unwrap() == vec![0; len]);
            for pattern in [&[7][..], &[1, 2], &[1, 2, 3], &[0], &[4, 3, 2, 1], &[1, 2, 3, 4, 5, 6, 7, 8]] {
                buffer.fill(pattern).unwrap();
                assert!(
                    buffer.to_vec().unwrap() == pattern.repeat(len.div_ceil(pattern.len()))[..len],
                    "{len} {pattern:?}"
                );
            }
        }
    }
}
