//! How the libraries that stand in for NVIDIA's tell the user what an error code cannot.

use std::fmt::Display;
use std::io::Write;

/// Writes a line on standard error, in one piece so that threads and processes do not mix theirs. It never panics.
pub fn say(what: impl Display) {
    let _ = std::io::stderr().write_all(format!("ptxsan: {what}\n").as_bytes());
}
