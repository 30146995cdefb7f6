//! A file that we append to from inside a program, which may close any descriptor and be given its number again.

use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Opens the file again whenever its descriptor has stopped being ours.
pub(crate) struct Appender {
    path: PathBuf,
    /// Never closed, since by then it may be the program's.
    file: ManuallyDrop<File>,
    identity: (u64, u64),
    prepare: fn(&File) -> io::Result<()>,
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl Appender {
    /// Takes over `file`, which is open for appending to `path`. `prepare` gets each descriptor that replaces it.
    pub fn new(path: &Path, file: File, prepare: fn(&File) -> io::Result<()>) -> io::Result<Self> {
        Ok(Self { path: path.into(), identity: identity(&file)?, file: ManuallyDrop::new(file), prepare })
    }
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if identity(&self.file).ok() != Some(self.identity) {
            let file = File::options().append(true).open(&self.path)?;
            (self.prepare)(&file)?;
            *self = Self::new(&self.path, file, self.prepare)?;
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
