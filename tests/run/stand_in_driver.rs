//! The CPU device as a driver library, to stand in for NVIDIA's. It hides what would give it away, and has a few
//! functions that the interposer must forward without knowing them.
#![allow(missing_docs, clippy::missing_safety_doc)]

use std::ffi::{CStr, c_char, c_int, c_void};

use ptxsan_driver::{CUdriverProcAddressQueryResult, CUresult};

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuGetProcAddress_v2(
    name: *const c_char,
    address: *mut *mut c_void,
    version: c_int,
    flags: u64,
    status: *mut CUdriverProcAddressQueryResult,
) -> CUresult {
    // SAFETY: the arguments are as `cuGetProcAddress_v2` takes them.
    unsafe {
        *address = match CStr::from_ptr(name).to_bytes() {
            b"cuGetProcAddress" if version >= 12000 => own_symbol(c"cuGetProcAddress_v2"),
            b"cuGetExportTable" => export_table as *mut c_void,
            b"cuMemcpy3DBatchAsync" => own_symbol(c"cuMemcpy3DBatchAsync"),
            name if name.starts_with(b"ptxsan") => std::ptr::null_mut(),
            _ => return ptxsan_cpu_device::get_proc_address(name, address, version, flags, status),
        };
    }
    CUresult::SUCCESS
}

/// In plain code, the address of an export would be that of the interposer's.
fn own_symbol(symbol: &CStr) -> *mut c_void {
    // SAFETY: zeros are a valid `Dl_info`, and the file that it then names is this library.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(own_symbol as *const c_void, &mut info);
        libc::dlsym(libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD), symbol.as_ptr())
    }
}

extern "C" fn export_table(table: &mut *const c_char) -> CUresult {
    *table = c"private".as_ptr();
    CUresult::SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemcpy3DBatchAsync() -> CUresult {
    CUresult::SUCCESS
}

/// Some arguments are in floating-point registers.
#[unsafe(no_mangle)]
pub extern "C" fn cuTexRefSetMipmapLevelClamp(texture: usize, least: f32, most: f32) -> c_int {
    texture as c_int + (least + most) as c_int
}

/// Some arguments are on the stack.
#[unsafe(no_mangle)]
pub extern "C" fn cuTensorMapEncodeIm2colWide(
    a: i32,
    b: i32,
    c: i32,
    d: i32,
    e: i32,
    f: i32,
    g: i32,
    h: i32,
    i: i32,
) -> i32 {
    [a, b, c, d, e, f, g, h, i].into_iter().fold(0, |number, digit| number * 10 + digit)
}
