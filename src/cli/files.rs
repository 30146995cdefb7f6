//! Reading and writing the files that the user names, with the name in every error.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use ptxsan_host_rt::{Preference, Source};
use ptxsan_run_protocol::spare_programs;

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

pub fn read_text(path: &Path) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}

/// The text of a PTX file, or the PTX inside a cubin or a fatbin: that for sm_80, or else for its nearest target.
pub fn read_ptx(path: &Path) -> Result<String> {
    let source = Source::from_bytes(read(path)?);
    // A driver would stop at a NUL, and the parser can say what is wrong with one.
    if source.is_text() {
        return Ok(String::from_utf8_lossy(source.image()).into_owned());
    }
    let inside = || Source::linked(&[source], Preference::Near(80))?.context("it has no code");
    inside().with_context(|| path.display().to_string())
}

pub fn write(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    spare_programs(path)
        .and_then(|()| fs::write(path, content))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Says why [`write`] would fail, as far as that can be told without touching the file.
pub fn check_writable(path: &Path) -> Result<()> {
    let check = || {
        if path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        spare_programs(path)?;
        let asked = if path.exists() { path.into() } else { path.with_file_name(".") };
        let asked = CString::new(asked.as_os_str().as_bytes())?;
        // SAFETY: the path is a C string.
        if unsafe { libc::access(asked.as_ptr(), libc::W_OK) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    };
    check().with_context(|| format!("cannot write {}", path.display()))
}

/// Writes on standard output. A reader that has seen enough, as `head` does, is no error.
pub fn print(content: impl AsRef<[u8]>) -> Result<()> {
    match std::io::Write::write_all(&mut std::io::stdout(), content.as_ref()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write on standard output"),
    }
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// Refuses an output that would destroy an input.
pub fn keep_apart(output: &Path, input: &Path) -> Result<()> {
    ensure!(!is_same_file(output, input), "{} is also an input, and would be overwritten", output.display());
    Ok(())
}

/// Refuses two outputs of which one would replace the other. A device, such as `/dev/null`, can take both.
pub fn keep_distinct(output: &Path, other: &Path) -> Result<()> {
    let absolute = |path| std::path::absolute(path).ok();
    let same = if output.exists() { is_same_file(output, other) } else { absolute(output) == absolute(other) };
    ensure!(!same, "{} is named for two outputs, and one would be lost", output.display());
    Ok(())
}
