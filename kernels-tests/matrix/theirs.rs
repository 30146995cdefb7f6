//! Runs batches under compute-sanitizer. Any error that names a case's kernel counts as finding its fault.

use std::fs;
use std::process::Command;

use crate::Result;
use crate::batch::Batch;
use crate::cases::Kernel;

const COMMAND: &str = "compute-sanitizer";
const OPTIONS: [&str; 6] =
    ["--destroy-on-device-error", "kernel", "--print-limit", "0", "--track-stream-ordered-races", "use-after-free"];

pub fn is_installed() -> bool {
    Command::new(COMMAND).arg("--version").output().is_ok_and(|output| output.status.success())
}

/// Whether each kernel's fault was found.
pub fn run_faults(mut batch: Batch) -> Result<Vec<(Kernel, bool)>> {
    let mut verdicts = Vec::new();
    while !batch.kernels.is_empty() {
        let log = tempfile::NamedTempFile::new()?;
        let ran = batch.run_under(Command::new(COMMAND).args(OPTIONS).arg("--log-file").arg(log.path()))?;
        let log = fs::read_to_string(log.path())?;
        if !log.contains("ERROR SUMMARY") {
            return Err(ran.failure(&format!("{COMMAND} did not finish its log:\n{log}")));
        }
        let words: Vec<_> = log.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
        verdicts.extend(ran.kernels.iter().map(|&(kernel, _)| (kernel, words.contains(&kernel.name().as_str()))));
    }
    Ok(verdicts)
}
