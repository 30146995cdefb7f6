//! The outputs of nvcc and ptxas, kept under `target/` by a hash of all that went into them.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// The file `name` that `make` writes for `key`. Threads and processes that want the same one wait for the first.
pub(crate) fn cached(name: &str, key: impl Hash, make: impl FnOnce(&Path)) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    (crate::home(), name, key).hash(&mut hasher);
    let folder = crate::target_folder().join("toolkit-cache").join(format!("{:016x}", hasher.finish()));
    fs::create_dir_all(&folder).expect("the cache's folder can be made");
    let lock = File::open(&folder).expect("the cache's folder can be opened");
    lock.lock().expect("the cache's folder can be locked");
    let file = folder.join(name);
    if !file.exists() {
        let unfinished = tempfile::tempdir_in(&folder).expect("the cache can be written");
        let made = unfinished.path().join(name);
        make(&made);
        fs::rename(made, &file).expect("the tool wrote its output");
    }
    file
}

/// Runs a tool that must succeed, and gives what it wrote to stderr.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{command:?}: {}\n{log}", output.status);
    log
}
