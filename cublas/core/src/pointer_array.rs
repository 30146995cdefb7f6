//! Batches that are given as an array of pointers.
//!
//! Earlier work in the stream may write the array, so no copy can name the matrices when it is queued. A kernel moves
//! them to or from packed device memory instead, and is checked like any other.

use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use parking_lot::Mutex;
use ptxsan_driver::{CUfunction, CUkernel, CUlibrary};

use crate::{Call, Error, Operand, Result, Status};

const BLOCK: u32 = 256;

/// A thread for each element. The kernel is named for the routine, which is all that a report from a graph can show.
fn source(name: &str, size: usize, is_written: bool) -> String {
    let (to, from) = if is_written { ("%theirs", "%ours") } else { ("%ours", "%theirs") };
    let bits = size * 8;
    format!(
        ".version 7.0
.target sm_70
.address_size 64
.visible .entry {name}(.param .u64 array, .param .u64 packed, .param .u64 rows, .param .u64 columns, .param .u64 ld,
    .param .u64 elements)
{{
    .reg .pred %done;
    .reg .u32 %block, %thread;
    .reg .u64 %array, %ours, %theirs, %rows, %columns, %ld, %elements;
    .reg .u64 %index, %run, %row, %column, %matrix, %at, %value;
    ld.param.u64 %array, [array];
    ld.param.u64 %ours, [packed];
    ld.param.u64 %rows, [rows];
    ld.param.u64 %columns, [columns];
    ld.param.u64 %ld, [ld];
    ld.param.u64 %elements, [elements];
    mov.u32 %block, %ctaid.x;
    mov.u32 %thread, %tid.x;
    cvt.u64.u32 %index, %thread;
    mad.wide.u32 %index, %block, {BLOCK}, %index;
    setp.ge.u64 %done, %index, %elements;
    @%done ret;
    div.u64 %run, %index, %rows;
    rem.u64 %row, %index, %rows;
    div.u64 %matrix, %run, %columns;
    rem.u64 %column, %run, %columns;
    mul.lo.u64 %at, %matrix, 8;
    add.u64 %array, %array, %at;
    ld.global.u64 %theirs, [%array];
    mad.lo.u64 %at, %column, %ld, %row;
    mul.lo.u64 %at, %at, {size};
    add.u64 %theirs, %theirs, %at;
    mul.lo.u64 %at, %index, {size};
    add.u64 %ours, %ours, %at;
    ld.global.u{bits} %value, [{from}];
    st.global.u{bits} [{to}], %value;
    ret;
}}
"
    )
}

/// A library's kernel serves every context, and outlives a reset.
fn kernel(call: &Call, size: usize, is_written: bool) -> Result<CUfunction> {
    static KERNELS: Mutex<BTreeMap<(&str, usize, bool), CUkernel>> = Mutex::new(BTreeMap::new());
    let (mut kernels, key) = (KERNELS.lock(), (call.name.function, size, is_written));
    let (mut library, mut kernel) = (CUlibrary::NULL, kernels.get(&key).copied().unwrap_or_default());
    if kernel.is_null() {
        let name = format!("{}_{}", call.name.function, if is_written { "scatter" } else { "gather" });
        let [text, name] = [source(&name, size, is_written), name].map(|text| CString::new(text).unwrap_or_default());
        let image = text.as_ptr().cast();
        // SAFETY: the results are valid for a write, both texts are C strings, and there are no options.
        unsafe {
            call.cu
                .cuLibraryLoadData(&mut library, image, null_mut(), null_mut(), 0, null_mut(), null_mut(), 0)
                .ok()?;
            call.cu.cuLibraryGetKernel(&mut kernel, library, name.as_ptr()).ok()?;
        }
        kernels.insert(key, kernel);
    }
    Ok(CUfunction(kernel.0))
}

/// Has `copy` read or write the `count` matrices at the address that it is given, where they lie without gaps.
pub fn through_packed(
    call: &Call,
    array: u64,
    operand: &Operand,
    count: usize,
    is_written: bool,
    copy: impl Fn(u64) -> Result,
) -> Result {
    let (cu, stream, kernel) = (call.cu, call.stream, kernel(call, operand.size, is_written)?);
    let (elements, mut packed) = (operand.rows * operand.columns * count, 0);
    let blocks = u32::try_from(elements.div_ceil(BLOCK as usize)).or(Err(Error::Status(Status::ALLOC_FAILED)))?;
    // SAFETY: the result is valid for a write.
    unsafe { cu.cuMemAllocAsync(&mut packed, elements * operand.size, stream) }.ok()?;
    let launch = || -> Result {
        let mut values = [array as usize, packed as usize, operand.rows, operand.columns, operand.ld, elements];
        let mut places = values.each_mut().map(|value| (value as *mut usize).cast::<c_void>());
        let parameters = places.as_mut_ptr();
        // SAFETY: the kernel has these six parameters.
        Ok(unsafe { cu.cuLaunchKernel(kernel, blocks, 1, 1, BLOCK, 1, 1, 0, stream, parameters, null_mut()) }.ok()?)
    };
    let moved = if is_written { copy(packed).and_then(|()| launch()) } else { launch().and_then(|()| copy(packed)) };
    // SAFETY: the memory is ours, and all its uses are in this stream.
    unsafe { cu.cuMemFreeAsync(packed, stream) }.ok()?;
    moved
}
