//! A file that `--report` or `--log-file` names: `%p` is ptxsan's process id, `%q{NAME}` a variable, `%%` a percent sign.
//!
//! A variable that ptxsan lacks is looked up by each process, as when `mpirun` is inside the run and gives each rank its
//! number. A file is emptied by whoever first opens it in this run, which nobody does until the program has started.

use std::ffi::{OsStr, OsString};
use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::appender::Appender;

/// The file in the run's folder that lists the files emptied so far.
const CLAIMED: &str = "destinations";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Part {
    Text(OsString),
    Variable(OsString),
}

/// A path that may differ from process to process.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Destination(Vec<Part>);

impl Destination {
    /// The pattern as this process expands it, and whether it has a `%` that starts nothing and so stays as it is.
    pub fn parse(pattern: &Path) -> (Self, bool) {
        let (mut parts, mut rest, mut has_stray) = (Vec::new(), pattern.as_os_str().as_bytes(), false);
        let text = |bytes: &[u8]| Part::Text(OsStr::from_bytes(bytes).into());
        while !rest.is_empty() {
            let (part, length) = match (rest, rest.iter().position(|&byte| byte == b'}')) {
                ([b'%', b'%', ..], _) => (text(b"%"), 2),
                ([b'%', b'p', ..], _) => (text(std::process::id().to_string().as_bytes()), 2),
                ([b'%', b'q', b'{', ..], Some(end)) => {
                    let name = OsStr::from_bytes(&rest[3..end]);
                    (std::env::var_os(name).map_or(Part::Variable(name.into()), Part::Text), end + 1)
                }
                _ => {
                    has_stray |= rest[0] == b'%';
                    let length = 1 + rest[1..].iter().take_while(|&&byte| byte != b'%').count();
                    (text(&rest[..length]), length)
                }
            };
            parts.push(part);
            rest = &rest[length..];
        }
        (Self(parts), has_stray)
    }

    /// A path that is no pattern.
    pub(crate) fn at(path: PathBuf) -> Self {
        Self(vec![Part::Text(path.into())])
    }

    /// The same, whatever folder a process is in.
    pub fn absolute(mut self) -> io::Result<Self> {
        if self.path().is_relative() {
            self.0.insert(0, Part::Text(std::env::current_dir()?.join("").into()));
        }
        Ok(self)
    }

    /// The path for this process, in which a variable that is not set is empty.
    pub fn path(&self) -> PathBuf {
        let value = |part: &Part| match part {
            Part::Text(text) => text.clone(),
            Part::Variable(name) => std::env::var_os(name).unwrap_or_default(),
        };
        self.0.iter().map(value).collect::<OsString>().into()
    }

    /// Whether all processes share one file.
    pub fn is_shared(&self) -> bool {
        self.0.iter().all(|part| matches!(part, Part::Text(_)))
    }

    /// Opens it for appending. A process's own file is not made until there is something to write.
    pub(crate) fn open(&self, run_folder: &Path) -> io::Result<Box<dyn Write + Send>> {
        let own = OwnFile { path: self.path(), claimed: run_folder.join(CLAIMED), file: None };
        Ok(if self.is_shared() { Box::new(own.claim()?) } else { Box::new(own) })
    }
}

/// Refuses a file that is an executable, a library or a script. A slip on a command line must not destroy one.
pub fn spare_programs(path: &Path) -> io::Result<()> {
    let mut start = Vec::new();
    // Opening a pipe could wait for ever. A file that cannot be read is left to the write.
    let _ = path.is_file().then(|| File::open(path)?.take(4).read_to_end(&mut start));
    match start == b"\x7fELF" || start.starts_with(b"#!") {
        true => Err(io::Error::other("it is a program, and would be overwritten")),
        false => Ok(()),
    }
}

/// Whether it is this process's standard output or error, as `/dev/stderr` is. What that holds is not ours to empty.
fn is_standard_stream(file: &Metadata) -> bool {
    let is_it = |stream: Metadata| (stream.dev(), stream.ino()) == (file.dev(), file.ino());
    ["/dev/stdout", "/dev/stderr"].into_iter().any(|stream| std::fs::metadata(stream).is_ok_and(is_it))
}

fn append_to(path: &Path) -> io::Result<File> {
    let failed = |error| io::Error::other(format!("cannot open {}: {error}", path.display()));
    spare_programs(path).and_then(|()| File::options().append(true).create(true).open(path)).map_err(failed)
}

struct OwnFile {
    path: PathBuf,
    claimed: PathBuf,
    file: Option<Appender>,
}

impl OwnFile {
    fn claim(&self) -> io::Result<Appender> {
        let (file, name) = (append_to(&self.path)?, self.path.as_os_str().as_bytes());
        let (mut list, mut names) =
            (File::options().read(true).append(true).create(true).open(&self.claimed)?, Vec::new());
        list.lock()?;
        list.read_to_end(&mut names)?;
        if names.split(|&byte| byte == 0).all(|known| known != name) {
            let metadata = file.metadata()?;
            if metadata.is_file() && !is_standard_stream(&metadata) {
                file.set_len(0)?;
            }
            list.write_all(&[name, b"\0"].concat())?;
        }
        // Closing it would not do if the program has forked meanwhile.
        list.unlock()?;
        Appender::new(&self.path, file, |_| Ok(()))
    }
}

impl Write for OwnFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let file = self.file.take().map_or_else(|| self.claim(), Ok)?;
        self.file.insert(file).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_sequence_is_replaced_once() {
        let (destination, has_stray) = Destination::parse("é%%p-%p-%q{CARGO_PKG_NAME}}".as_ref());
        assert_eq!(destination.path(), Path::new(&format!("é%p-{}-ptxsan-run-protocol}}", std::process::id())));
        assert!(destination.is_shared() && !has_stray);
        let (destination, has_stray) = Destination::parse("50%.%q{open".as_ref());
        assert_eq!((destination.path(), has_stray), ("50%.%q{open".into(), true));
    }

    #[test]
    fn a_file_of_a_process_is_emptied_once_in_a_run() {
        let folder = tempfile::tempdir().unwrap();
        let (destination, _) = Destination::parse(&folder.path().join("out%q{PTXSAN_NO_SUCH_VARIABLE}"));
        std::fs::write(destination.path(), "an earlier run").unwrap();
        for text in ["one", "two"] {
            destination.open(folder.path()).unwrap().write_all(text.as_bytes()).unwrap();
        }
        assert_eq!(std::fs::read_to_string(folder.path().join("out")).unwrap(), "onetwo");
    }
}
