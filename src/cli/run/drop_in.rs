//! Standing where compute-sanitizer was, for tools that give it flags and a program and have no place for a command.

use std::ffi::OsString;
use std::path::Path;

/// How compute-sanitizer starts each of its lines.
const PREFIX: &str = "=========";

/// Puts `run` into a command line that starts with a flag, as CTest's does, or that calls ptxsan by NVIDIA's name.
pub fn imply_run(args: &mut Vec<OsString>) {
    let [name, first, ..] = &args[..] else { return };
    let is_stand_in = Path::new(name).file_name().is_some_and(|name| name == "compute-sanitizer");
    let is_about_ptxsan = ["-h", "--help", "-V", "--version"].iter().any(|flag| first == flag);
    if !is_about_ptxsan && (is_stand_in || first.as_encoded_bytes().starts_with(b"-")) {
        args.splice(1..1, ["run".into(), format!("--prefix={PREFIX}").into()]);
    }
}
