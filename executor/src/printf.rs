//! `vprintf`: walks a format string in device memory, and has the C library print each conversion.

use std::ffi::{CString, c_char, c_int, c_longlong};

use ptxsan_ptx::op::Space;

use super::context::{Context, Stop};
use super::tracker::Use;

/// The widest field and the highest precision that are honoured.
const FIELD_LIMIT: i64 = 1 << 16;

/// Reads a value that a lane prints at a line.
fn read(context: &mut Context<'_>, address: u64, size: u32, by: (usize, u32)) -> Result<u64, Stop> {
    let value = context.read(Space::Generic, address, size, by.0)?;
    let shadow = context.load_shadow((Space::Generic, address), size, by);
    context.use_value(by, Use::Output, shadow);
    Ok(value)
}

/// The bytes before the NUL at the generic `address`, and at most `limit` of them.
fn string(context: &mut Context<'_>, address: u64, limit: usize, by: (usize, u32)) -> Result<Vec<u8>, Stop> {
    let mut bytes = Vec::new();
    while bytes.len() < limit {
        match read(context, address.wrapping_add(bytes.len() as u64), 1, by)? {
            0 => break,
            byte => bytes.push(byte as u8),
        }
    }
    Ok(bytes)
}

/// Prints for one lane, and gives what CUDA's `printf` does: the number of arguments, or -1 for a null format.
pub fn vprintf(context: &mut Context<'_>, format: u64, arguments: u64, by: (usize, u32)) -> Result<i64, Stop> {
    if format == 0 {
        return Ok(-1);
    }
    let format = string(context, format, usize::MAX, by)?;
    let mut printer = Printer { context, by, rest: &format, arguments, taken: 0, text: Vec::new() };
    while let Some((&byte, rest)) = printer.rest.split_first() {
        if byte == b'%' {
            printer.conversion()?;
        } else {
            printer.text.push(byte);
            printer.rest = rest;
        }
    }
    printer.context.grid.environment.print(&printer.text);
    Ok(printer.taken)
}

struct Printer<'p, 'c> {
    context: &'p mut Context<'c>,
    /// The lane and the line of the call.
    by: (usize, u32),
    /// What is left of the format.
    rest: &'p [u8],
    /// The address after the last argument taken. Each is aligned to its size.
    arguments: u64,
    taken: i64,
    text: Vec<u8>,
}

enum Argument {
    Integer(c_longlong),
    Character(c_int),
    Real(f64),
    Text(CString),
}

impl<'p> Printer<'p, '_> {
    fn argument(&mut self, size: u32) -> Result<u64, Stop> {
        let address = self.arguments.wrapping_add(u64::from(size - 1)) & !u64::from(size - 1);
        self.arguments = address.wrapping_add(size.into());
        self.taken += 1;
        read(self.context, address, size, self.by)
    }

    fn take(&mut self, most: usize, wanted: &[u8]) -> &'p str {
        let (taken, rest) =
            self.rest.split_at(self.rest.iter().take(most).take_while(|byte| wanted.contains(byte)).count());
        self.rest = rest;
        str::from_utf8(taken).unwrap_or_default()
    }

    /// A width or a precision.
    fn number(&mut self) -> Result<i64, Stop> {
        let number = match self.take(1, b"*") {
            "" => self.take(usize::MAX, b"0123456789").parse().unwrap_or(0),
            _ => i64::from(self.argument(4)? as i32),
        };
        Ok(number.clamp(-FIELD_LIMIT, FIELD_LIMIT))
    }

    fn conversion(&mut self) -> Result<(), Stop> {
        let start = self.rest;
        self.rest = &start[1..];
        let flags = self.take(usize::MAX, b"-+ #0");
        let width = self.number()?;
        let precision = if self.take(1, b".").is_empty() { -1 } else { self.number()? };
        let unused = match self.take(2, b"hlLjzt") {
            "hh" => 56,
            "h" => 48,
            "" => 32,
            _ => 0,
        };
        let size = if unused == 0 { 8 } else { 4 };
        let kind = self.take(1, b"%diouxXcspfFeEgGaA");
        let (kind, argument) = match kind {
            "" | "%" => {
                self.text.extend(if kind == "%" { b"%" } else { &start[..start.len() - self.rest.len()] });
                return Ok(());
            }
            "d" | "i" => (kind, Argument::Integer((self.argument(size)? << unused) as i64 >> unused)),
            "o" | "u" | "x" | "X" => (kind, Argument::Integer((self.argument(size)? << unused >> unused) as i64)),
            "c" => (kind, Argument::Character(self.argument(4)? as c_int)),
            "s" | "p" => {
                let text = match (kind, self.argument(8)?) {
                    ("s", 0) => b"(null)".to_vec(),
                    ("s", address) => {
                        string(self.context, address, precision.try_into().unwrap_or(usize::MAX), self.by)?
                    }
                    (_, 0) => b"(nil)".to_vec(),
                    (_, address) => format!("{address:#x}").into_bytes(),
                };
                ("s", Argument::Text(CString::new(text).unwrap_or_default()))
            }
            _ => (kind, Argument::Real(f64::from_bits(self.argument(8)?))),
        };
        let length = if matches!(argument, Argument::Integer(_)) { "ll" } else { "" };
        let precision = if kind == "s" || kind == "c" { -1 } else { precision as c_int };
        self.append(&format!("%{flags}*.*{length}{kind}\0"), width as c_int, precision, &argument);
        Ok(())
    }

    /// `format` ends in a NUL, and takes a width, a precision and `argument`.
    fn append(&mut self, format: &str, width: c_int, precision: c_int, argument: &Argument) {
        let print = |buffer: &mut [u8]| {
            let (to, room, format) = (buffer.as_mut_ptr().cast::<c_char>(), buffer.len(), format.as_ptr().cast());
            // SAFETY: `conversion` built the format for exactly these arguments, and `room` bounds the write.
            let length = unsafe {
                match argument {
                    Argument::Integer(value) => libc::snprintf(to, room, format, width, precision, *value),
                    Argument::Character(value) => libc::snprintf(to, room, format, width, precision, *value),
                    Argument::Real(value) => libc::snprintf(to, room, format, width, precision, *value),
                    Argument::Text(value) => libc::snprintf(to, room, format, width, precision, value.as_ptr()),
                }
            };
            usize::try_from(length).unwrap_or(0)
        };
        let mut buffer = vec![0; print(&mut []) + 1];
        let length = print(&mut buffer);
        self.text.extend(&buffer[..length]);
    }
}
