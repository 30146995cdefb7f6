//! Whether the toolchain has the sources of `core`, which must be compiled for the device.

use std::env;
use std::path::Path;
use std::process::Command;

pub const MISSING: &str = "compiling kernels needs the standard library's sources: run `rustup component add rust-src`";

/// False if that cannot be told.
pub fn is_missing() -> bool {
    // Cargo takes the sources from here if it is set.
    if env::var_os("__CARGO_TESTS_ONLY_SRC_ROOT").is_some() {
        return false;
    }
    let printed = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into())).arg("--print=sysroot").output();
    let sysroot = printed.ok().filter(|it| it.status.success()).and_then(|it| String::from_utf8(it.stdout).ok());
    sysroot.is_some_and(|sysroot| !Path::new(sysroot.trim_end()).join("lib/rustlib/src/rust/library/core").exists())
}
