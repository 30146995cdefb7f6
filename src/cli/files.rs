//! Reading and writing the files that the user names, with the name in every error.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, content).with_context(|| format!("cannot write {}", path.display()))
}

/// Refuses an output that would destroy an input.
pub fn keep_apart(output: &Path, input: &Path) -> Result<()> {
    let identity = |path| fs::metadata(path).ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    let same = identity(output).is_some_and(|output| Some(output) == identity(input));
    ensure!(!same, "{} is also an input, and would be overwritten", output.display());
    Ok(())
}
