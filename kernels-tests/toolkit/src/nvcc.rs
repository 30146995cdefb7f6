//! Compiles CUDA C++. The cache knows a source by its path and text, so a source may include only the toolkit's and
//! the system's headers.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cache::{cached, run};

/// Runs `nvcc FLAGS SOURCE -o OUTPUT`, and gives `OUTPUT`, which is named as the source is, without its extension.
pub fn nvcc(source: &Path, flags: &[&str]) -> PathBuf {
    let text = fs::read(source).unwrap_or_else(|error| panic!("{}: {error}", source.display()));
    let name = source.file_stem().expect("a source has a name").to_string_lossy();
    cached(&name, (source, text, flags), |output| {
        run(Command::new(crate::tool("nvcc")).args(flags).arg(source).arg("-o").arg(output));
    })
}

/// The text that `nvcc -ptx FLAGS SOURCE` makes.
pub fn nvcc_ptx(source: &Path, flags: &[&str]) -> String {
    fs::read_to_string(nvcc(source, &[&["-ptx"], flags].concat())).expect("nvcc's PTX is text")
}
