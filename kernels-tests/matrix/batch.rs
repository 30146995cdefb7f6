//! Runs many kernels of one space in one process, under a tool.
//!
//! A tool prints each kernel's fault once, so a process has one kind of fault, and a report's kernel names its case.

use std::env;
use std::ops::Range;
use std::path::Path;
use std::process::{Command, Output};

use ptxsan_test_toolkit::Build;

use crate::Result;
use crate::cases::{Fault, Kernel, Space};

/// `timeout` ends a process after this many seconds, with status 124.
const PATIENCE: &str = "300";
const LINES_SHOWN: usize = 12;

#[derive(Clone)]
pub struct Batch<'a> {
    pub space: Space,
    pub build: Build,
    pub ptx: &'a Path,
    /// `None` for the twins.
    pub fault: Option<Fault>,
    /// Places in the space's list.
    pub kernels: Range<usize>,
}

/// What became of one process.
pub struct Ran {
    /// Each kernel that started, and whether it ended.
    pub kernels: Vec<(Kernel, bool)>,
    pub output: Output,
}

impl Batch<'_> {
    /// Runs the batch as the last arguments of `tool`, and takes from it the kernels that started.
    pub fn run_under(&mut self, tool: &Command) -> Result<Ran> {
        let mut command = Command::new("timeout");
        command.args(["--kill-after=5", PATIENCE]).arg(tool.get_program()).args(tool.get_args());
        command.arg(env::current_exe()?).args(["program", &self.space.name()]).arg(self.ptx);
        command.args([self.kernels.start, self.kernels.len()].map(|number| number.to_string()));
        let output = command.args(self.fault.map(Fault::name)).output()?;
        let ended = String::from_utf8_lossy(&output.stdout).lines().count();
        let all = self.space.kernels();
        let kernels: Vec<_> =
            self.kernels.by_ref().take(ended + 1).zip(0..).map(|(at, nth)| (all[at], nth < ended)).collect();
        let ran = Ran { kernels, output };
        match ran.output.status.code() {
            Some(124 | 137) => Err(ran.failure("it hangs")),
            _ => Ok(ran),
        }
    }
}

impl Ran {
    pub fn failure(&self, what: &str) -> Box<dyn std::error::Error + Send + Sync> {
        let last = self.kernels.last().map(|(kernel, _)| kernel.name()).unwrap_or_default();
        let said =
            String::from_utf8_lossy(&self.output.stderr).lines().take(LINES_SHOWN).collect::<Vec<_>>().join("\n");
        format!("{what} ({}; the last kernel was {last}):\n{said}", self.output.status).into()
    }
}
