//! A body for a kernel crate's panic handler, which keeps the panic's message. It is public API.

use core::fmt::{self, Write};
use core::panic::PanicInfo;

unsafe extern "C" {
    fn __assertfail(message: *const u8, file: *const u8, line: u32, function: *const u8, character_size: usize);
}

/// A C string of at most `N - 1` bytes. What does not fit is left out.
struct Text<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Text<N> {
    fn of(what: impl fmt::Display) -> Self {
        let mut text = Self { bytes: [0; N], len: 0 };
        let _ = write!(text, "{what}");
        text
    }
}

impl<const N: usize> Write for Text<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (place, byte) in self.bytes[..N - 1].iter_mut().skip(self.len).zip(text.bytes()) {
            *place = byte;
            self.len += 1;
        }
        Ok(())
    }
}

/// Stops the kernel as a failed `assert` of C++ does, with the panic's place and the first 159 bytes of its message.
///
/// The driver prints them. On the CPU device, ptxsan's report of the panic has the message too.
pub fn abort_with_message(info: &PanicInfo<'_>) -> ! {
    let (file, line) = info.location().map_or(("", 0), |location| (location.file(), location.line()));
    let (message, file) = (Text::<160>::of(info.message()), Text::<96>::of(file));
    // SAFETY: all three are C strings, and any thread may trap.
    unsafe {
        __assertfail(message.bytes.as_ptr(), file.bytes.as_ptr(), line, c"panic".as_ptr().cast(), 1);
        core::arch::asm!("trap;", options(noreturn))
    }
}
