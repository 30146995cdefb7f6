//! Copies and fills, whose ranges are checked before the driver sees them.
//!
//! Left out are those between a slice and a CUDA array, of which cust itself checks the length.

use std::ffi::c_void;

use ptxsan_host_rt::Need::{Device, Host};
use ptxsan_host_rt::driver::{CUDA_MEMCPY2D, CUresult, CUstream, Driver};
use ptxsan_host_rt::{Span, Stack};

use super::{code_of, hooked};

fn transfer(spans: impl IntoIterator<Item = Span>, plain: impl FnOnce(&Driver) -> CUresult) -> CUresult {
    hooked(|call| {
        if let Some(device) = &call.device {
            spans
                .into_iter()
                .try_for_each(|span| device.runtime().checks.check_bytes(span, Stack::capture))
                .map_err(code_of)?;
        }
        plain(call.driver).ok()
    })
}

/// Defines each symbol, from the driver's function and the spans of its arguments.
macro_rules! transfers {
    ($($symbol:ident = $function:ident($($argument:ident: $ty:ty),*) => $spans:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol($($argument: $ty),*) -> CUresult {
            // SAFETY: the caller's own arguments.
            transfer($spans, |driver| unsafe { driver.$function($($argument),*) })
        }
    )*};
}

transfers! {
    cuMemcpyHtoD_v2 = cuMemcpyHtoD(to: u64, from: *const c_void, size: usize)
        => Span::of_linear((to, Device), (from as u64, Host), size);
    cuMemcpyHtoDAsync_v2 = cuMemcpyHtoDAsync(to: u64, from: *const c_void, size: usize, stream: CUstream)
        => Span::of_linear((to, Device), (from as u64, Host), size);
    cuMemcpyDtoH_v2 = cuMemcpyDtoH(to: *mut c_void, from: u64, size: usize)
        => Span::of_linear((to as u64, Host), (from, Device), size);
    cuMemcpyDtoHAsync_v2 = cuMemcpyDtoHAsync(to: *mut c_void, from: u64, size: usize, stream: CUstream)
        => Span::of_linear((to as u64, Host), (from, Device), size);
    cuMemcpyDtoD_v2 = cuMemcpyDtoD(to: u64, from: u64, size: usize)
        => Span::of_linear((to, Device), (from, Device), size);
    cuMemcpyDtoDAsync_v2 = cuMemcpyDtoDAsync(to: u64, from: u64, size: usize, stream: CUstream)
        => Span::of_linear((to, Device), (from, Device), size);
    cuMemcpy2D_v2 = cuMemcpy2D(copy: &CUDA_MEMCPY2D) => Span::of_copy(&(*copy).into()).collect::<Vec<_>>();

    cuMemsetD8_v2 = cuMemsetD8(to: u64, value: u8, count: usize) => [Span::of_row(to, 1, count)];
    cuMemsetD16_v2 = cuMemsetD16(to: u64, value: u16, count: usize) => [Span::of_row(to, 2, count)];
    cuMemsetD32_v2 = cuMemsetD32(to: u64, value: u32, count: usize) => [Span::of_row(to, 4, count)];
    cuMemsetD8Async = cuMemsetD8Async(to: u64, value: u8, count: usize, stream: CUstream)
        => [Span::of_row(to, 1, count)];
    cuMemsetD16Async = cuMemsetD16Async(to: u64, value: u16, count: usize, stream: CUstream)
        => [Span::of_row(to, 2, count)];
    cuMemsetD32Async = cuMemsetD32Async(to: u64, value: u32, count: usize, stream: CUstream)
        => [Span::of_row(to, 4, count)];
}
