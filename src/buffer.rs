//! Typed device memory that frees itself.

use std::marker::PhantomData;

use bytemuck::Pod;
use ptxsan_host_rt::Stack;

use crate::{Arg, Device, Result};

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
        let address = self.malloc(len.saturating_mul(size_of::<T>()) as u64)?;
        Ok(Buffer { device: self.clone(), address, len, element: PhantomData })
    }

    /// Allocates a copy of `data`.
    #[track_caller]
    #[inline(never)]
    pub fn upload<T: Pod>(&self, data: &[T]) -> Result<Buffer<T>> {
        let buffer = self.alloc(data.len())?;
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

    /// Gives the buffer a name, which reports show.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.device.heap().set_name(self.address, name);
        self
    }

    /// Overwrites the first elements. More than fit is [`Error::Reported`](crate::Error::Reported).
    #[track_caller]
    #[inline(never)]
    pub fn write(&self, data: &[T]) -> Result<()> {
        self.device.write(self.address, data)
    }

    /// Copies the elements to the host.
    #[track_caller]
    #[inline(never)]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut data = vec![T::zeroed(); self.len];
        self.device.read(self.address, &mut data).map(|()| data)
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
