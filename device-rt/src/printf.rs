//! What takes the place of `vprintf` where it may read a string: the driver's reads have no checks of their own.

use ptxsan_abi::check::Access;

use crate::check::permits;

/// What `vprintf` returns for a format that it cannot read.
const FAILED: i32 = -1;

unsafe extern "C" {
    fn vprintf(format: u64, arguments: u64) -> i32;
}

/// Checks the format and the string of each `%s`, and prints nothing if one is bad.
///
/// # Safety
/// `arguments` must hold what the format asks for, and the strings be valid wherever the checks cannot tell.
#[unsafe(no_mangle)]
unsafe extern "C" fn __asan_printf(format: u64, arguments: u64, access: Access, call_path: u64, launch: u64) -> i32 {
    // SAFETY: the caller's promise, here and below.
    let is_string = |address, limit| unsafe { is_string(address, limit, access, call_path, launch) };
    // SAFETY: as above. The format is read once it has been checked.
    unsafe {
        let is_good = is_string(format, u32::MAX) && (format == 0 || all_strings(format as _, arguments, is_string));
        if is_good { vprintf(format, arguments) } else { FAILED }
    }
}

/// Whether the bytes up to the NUL may be read, or the first `limit` of them. `vprintf` takes a null pointer.
///
/// # Safety
/// They must be valid wherever the checks cannot tell.
#[inline(never)]
unsafe fn is_string(mut address: u64, mut limit: u32, access: Access, call_path: u64, launch: u64) -> bool {
    while address != 0 && limit > 0 {
        if !permits(address, 1, access, call_path, launch) {
            return false;
        }
        // SAFETY: checked above, or else the caller's promise.
        if unsafe { (address as *const u8).read_volatile() } == 0 {
            break;
        }
        (address, limit) = (address + 1, limit - 1);
    }
    true
}

/// Whether each `%s` argument, with its precision, `is_good`. Each argument is aligned to its size.
///
/// # Safety
/// `format` must be a C string, and `arguments` hold what it asks for.
#[inline(always)]
unsafe fn all_strings(mut format: *const u8, mut arguments: u64, is_good: impl Fn(u64, u32) -> bool) -> bool {
    let mut take = |size: u64| {
        arguments = ((arguments + size - 1) & !(size - 1)) + size;
        arguments - size
    };
    let (mut is_in_conversion, mut size, mut precision) = (false, 4, None::<u32>);
    loop {
        // SAFETY: the caller's promise. The loop ends at the NUL.
        unsafe {
            let byte = format.read_volatile();
            format = format.add(1);
            match byte {
                0 => return true,
                b'%' if !is_in_conversion => (is_in_conversion, size, precision) = (true, 4, None),
                _ if !is_in_conversion => {}
                b'.' => precision = Some(0),
                b'0'..=b'9' => precision = precision.map(|it| it.wrapping_mul(10).wrapping_add((byte - b'0').into())),
                b'*' => {
                    let given = (take(4) as *const u32).read_volatile();
                    precision = precision.map(|_| given);
                }
                b'l' | b'L' | b'j' | b'z' | b't' => size = 8,
                b'-' | b'+' | b' ' | b'#' | b'h' => {}
                b'%' => is_in_conversion = false,
                b's' if is_good((take(8) as *const u64).read_volatile(), precision.unwrap_or(u32::MAX)) => {
                    is_in_conversion = false;
                }
                b's' => return false,
                b'c' | b'd' | b'i' | b'o' | b'u' | b'x' | b'X' => (_, is_in_conversion) = (take(size), false),
                b'p' | b'a' | b'A' | b'e'..=b'g' | b'E'..=b'G' => (_, is_in_conversion) = (take(8), false),
                // There is no telling which arguments follow.
                _ => return true,
            }
        }
    }
}
