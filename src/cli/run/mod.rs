//! `ptxsan run`: starts a program with the interposer in front of its driver, and sums up all its processes.

mod child;
mod compute_sanitizer;
mod driver;
mod environment;
mod libraries;
mod pools;
mod python;

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use ptxsan_host_rt::run::{Account, Destination, Journal, Plan, ProcessFilter};
use ptxsan_host_rt::{Escaped, Output, Process, Settings};

pub use compute_sanitizer::drop_old_style_values;
pub use libraries::Libraries;

use super::options::CheckOptions;
use super::{TROUBLE, files};

#[derive(Args)]
pub struct Run {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Check nothing, and only supply the driver: for a program that checks itself with the ptxsan library
    #[arg(long)]
    driver_only: bool,
    #[command(flatten)]
    options: CheckOptions,
    #[command(flatten)]
    caching: pools::Caching,
    #[command(flatten)]
    compatible: compute_sanitizer::Flags,
}

impl Run {
    pub fn run(self) -> Result<u8> {
        let ignored = self.compatible.warnings()?;
        let folder =
            tempfile::Builder::new().prefix("ptxsan-").tempdir().context("cannot create a temporary folder")?;
        let folder_path = std::path::absolute(folder.path())?;
        let libraries = Libraries::unpack(&folder_path)?;
        let (driver, no_gpu) = driver::choose(self.options.device)?;
        let plan = self.plan(folder_path, driver, &libraries)?;
        plan.save().context("cannot write the run's plan")?;
        let mut output = plan.output()?;
        ignored.iter().for_each(|warning| output.say(format_args!("ptxsan: warning: {}", Escaped(warning))));
        if let Some(reason) = no_gpu.filter(|_| !self.compatible.quiet) {
            output.say(format_args!("ptxsan: running on the CPU device ({})", Escaped(&reason)));
        }

        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]);
        environment::interpose(&mut command, &libraries, &plan, &self.compatible.preload_library);
        if self.compatible.nvtx {
            pools::read_nvtx(&mut command, &libraries);
        }
        // With no checks, nothing would let an allocation through during a capture.
        if !self.driver_only {
            self.caching.apply(&mut command);
        }
        python::hook(&mut command, &plan).context("cannot write into the run's folder")?;
        let status = child::run(&mut command).with_context(|| format!("cannot start {}", self.command[0].display()))?;

        let waiting = |process| output.say(format_args!("ptxsan: waiting for process {process}, which uses CUDA"));
        let mut accounts = Journal::read_all(&plan, waiting).context("cannot read what the processes have left")?;
        if status.success() {
            plan.excuse_charged(&mut accounts);
        }
        let verdict = self.conclude(&plan, &accounts, status, &mut output)?;
        drop(folder);
        match (verdict, status.signal()) {
            (Some(verdict), _) => Ok(verdict),
            (None, Some(signal)) => child::die_of(signal),
            (None, None) => Ok(status.code().map_or(TROUBLE, |code| code as u8)),
        }
    }

    fn plan(&self, folder: PathBuf, driver: Option<PathBuf>, libraries: &Libraries) -> Result<Plan> {
        let (options, compatible) = (&self.options, &self.compatible);
        let (launches, processes) = compatible.filters()?;
        let suppressions = options.read_suppressions()?;
        let log_file = compatible.log_file()?;
        if let Some((log_file, report)) = log_file.as_ref().zip(options.report.as_ref()) {
            files::keep_distinct(&log_file.path(), &report.path())?;
        }
        let fresh = |destination: Destination| {
            let path = &destination.path();
            let inputs = self.command.iter().map(Path::new).chain(options.suppressions.as_deref());
            inputs.into_iter().try_for_each(|input| files::keep_apart(path, input))?;
            let made = if destination.is_shared() { File::create(path).map(drop) } else { Ok(()) };
            made.and_then(|()| destination.absolute()).with_context(|| format!("cannot write {}", path.display()))
        };
        let made = |path: &PathBuf| {
            fs::create_dir_all(path)
                .and_then(|()| path.canonicalize())
                .with_context(|| format!("cannot create {}", path.display()))
        };
        Ok(Plan {
            folder,
            driver,
            cache: libraries.modules(),
            settings: Settings {
                checks: options.mode.checks,
                recover: options.mode.recover,
                max_reports: options.max_reports,
                padding: options.padding,
                timeout: options.timeout,
                shows_progress: true,
                ..Settings::default()
            },
            suppressions,
            leak_check: options.leak_check,
            launches,
            processes: if self.driver_only { ProcessFilter::nobody() } else { processes },
            blocking_launches: compatible.blocks_launches(),
            error_exitcode: options.error_exitcode,
            log_file: log_file.map(fresh).transpose()?,
            report: options.report.clone().map(fresh).transpose()?,
            print_limit: Some(compatible.print_limit).filter(|&limit| limit > 0),
            gen_suppressions: options.gen_suppressions,
            stats: options.stats,
            dump_ptx: options.dump_ptx.as_ref().map(made).transpose()?,
            test_findings: None,
        })
    }

    /// Says what the processes could not, and gives the exit status if it is not to be the program's own.
    fn conclude(
        &self,
        plan: &Plan,
        accounts: &[Account],
        status: ExitStatus,
        output: &mut Output,
    ) -> Result<Option<u8>> {
        if status.signal().is_some() || (self.compatible.check_exit_code && !status.success()) {
            output.say(format_args!("ptxsan: the program ended with {status}"));
        }
        for account in accounts.iter().filter(|account| !account.finished) {
            if accounts.len() > 1 {
                output.say(format_args!("ptxsan: process {} ended abruptly:", account.process));
            }
            output.process = Some(Process { pid: account.process, rank: account.rank, ..Process::current() });
            output.summary(&account.summary).context("cannot write the report file")?;
        }
        if accounts.len() > 1 {
            let failing = accounts.iter().filter(|account| !account.summary.is_clean()).count();
            output.say(format_args!("ptxsan: {} processes checked, {failing} with errors", accounts.len()));
        }
        if accounts.is_empty() && !self.driver_only {
            return self.never_reached(plan, status, output);
        }
        let mut summaries: Vec<_> = accounts.iter().map(|account| &account.summary).collect();
        summaries.sort_by_key(|summary| (summary.failures.is_empty(), summary.is_clean()));
        Ok(summaries.into_iter().find_map(|summary| self.options.verdict(summary, output)))
    }

    fn never_reached(&self, plan: &Plan, status: ExitStatus, output: &mut Output) -> Result<Option<u8>> {
        let why = "nothing was checked: no process used CUDA through ptxsan's driver. A program misses it if it opens \
                   libcuda by its absolute path, clears its environment, or is setuid";
        let mut summary = ptxsan::Summary::default();
        summary.device = plan.device().into();
        if self.compatible.require_cuda_init {
            summary.failures.push(format!("{why}; if this is expected, pass --require-cuda-init no"));
        } else {
            output.say(format_args!("ptxsan: warning: {why}"));
        }
        output.summary(&summary).context("cannot write the report file")?;
        // A program that failed before it got to CUDA has the better explanation.
        Ok((!summary.is_clean() && status.success()).then_some(TROUBLE))
    }
}
