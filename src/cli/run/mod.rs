//! `ptxsan run`: starts a program with the interposer in front of its driver, and sums up all its processes.

mod child;
mod compute_sanitizer;
mod conclusion;
mod driver;
mod drop_in;
mod environment;
mod libraries;
mod pools;
mod python;
mod stop;

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use ptxsan_host_rt::{Escaped, Output, Settings};
use ptxsan_run_protocol::{Destination, Journal, Plan, ProcessFilter, Stop};

pub use compute_sanitizer::drop_old_style_values;
pub use drop_in::imply_run;
pub use libraries::Libraries;

use self::conclusion::Ending;
use super::options::CheckOptions;
use super::signals::{Signals, die_of};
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
        let (driver, no_gpu) = driver::choose(self.options.device.for_tools(&self.options.tools)?)?;
        let plan = self.plan(folder_path, driver, &libraries)?;
        plan.save().context("cannot write the run's plan")?;
        let mut notices =
            Vec::from_iter(ignored.iter().map(|warning| format!("ptxsan: warning: {}", Escaped(warning))));
        let no_gpu = no_gpu.filter(|_| !self.compatible.quiet);
        notices.extend(no_gpu.map(|reason| format!("ptxsan: running on the CPU device ({})", Escaped(&reason))));
        if plan.log_file.is_none() {
            notices.drain(..).for_each(|notice| Output::stderr().say(notice));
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
        if plan.stop.is_some() {
            stop::prepare(&mut command);
        }

        let signals = Signals::catch();
        let program = self.start(&mut command, &plan)?;
        let mut output = plan.output()?;
        notices.iter().for_each(|notice| output.say(notice));
        let (waited, stopped) = stop::within(&plan, || -> Result<_> {
            let status = signals.forward_to(program, || child::wait(program)).context("cannot wait for the program")?;
            let waiting = |process| output.say(format_args!("ptxsan: waiting for process {process}, which uses CUDA"));
            let accounts = Journal::read_all(&plan, waiting, || signals.pending().is_some());
            Ok((status, accounts.context("cannot read what the processes have left")?))
        });
        let (status, mut accounts) = waited?;
        let status = signals.pending().map_or(status, ExitStatus::from_raw);
        let ending = Ending { program: program as u32, status, was_interrupted: signals.has_interrupted(), stopped };
        drop(signals);
        if status.success() {
            plan.excuse_charged(&mut accounts);
        }
        let findings: u64 = accounts.iter().map(|account| account.summary.findings).sum();
        let verdict = self.conclude(&plan, accounts, &ending, &mut output)?;
        if let Some(prefix) = &plan.prefix {
            output
                .say(format_args!("{prefix} ERROR SUMMARY: {findings} error{}", if findings == 1 { "" } else { "s" }));
        }
        if let Some(path) = self.compatible.xml_file()? {
            files::write(&path, plan.records().context("cannot read what the processes have left")?)?;
        }
        drop(folder);
        match (verdict, ending.status().signal()) {
            (Some(verdict), _) => Ok(verdict),
            (None, Some(signal)) => die_of(signal),
            (None, None) => Ok(ending.status().code().map_or(TROUBLE, |code| code as u8)),
        }
    }

    /// Starts the program. If it cannot start, nothing is left behind.
    fn start(&self, command: &mut Command, plan: &Plan) -> Result<i32> {
        let made = plan.dump_ptx.as_deref().map(missing_folders).unwrap_or_default();
        let make = |path| fs::create_dir_all(path).with_context(|| format!("cannot create {}", Path::display(path)));
        plan.dump_ptx.as_deref().map(make).transpose()?;
        let started =
            child::spawn(command).inspect_err(|_| made.iter().for_each(|folder| drop(fs::remove_dir(folder))));
        started.with_context(|| format!("cannot start {}", self.command[0].display()))
    }

    fn plan(&self, folder: PathBuf, driver: Option<PathBuf>, libraries: &Libraries) -> Result<Plan> {
        let (options, compatible) = (&self.options, &self.compatible);
        let (launches, processes) = compatible.filters()?;
        let suppressions = options.read_suppressions()?;
        let log_file = compatible.log_file()?;
        let xml_file = compatible.xml_file()?;
        let outputs =
            Vec::from_iter(log_file.iter().chain(&options.report).map(Destination::path).chain(xml_file.clone()));
        for (index, output) in outputs.iter().enumerate() {
            outputs[index + 1..].iter().try_for_each(|other| files::keep_distinct(output, other))?;
            let inputs = self.command.iter().map(Path::new).chain(options.suppressions.as_deref());
            inputs.into_iter().try_for_each(|input| files::keep_apart(output, input))?;
        }
        xml_file.as_deref().map(files::check_writable).transpose()?;
        let checked = |destination: Destination| {
            let path = &destination.path();
            if destination.is_shared() {
                files::check_writable(path)?;
            }
            destination.absolute().with_context(|| format!("cannot write {}", path.display()))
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
                unused_threshold: compatible.unused_threshold(),
                ..Settings::default()
            },
            suppressions,
            tools: options.tools.clone(),
            leak_check: options.leak_check,
            api_errors: options.report_api_errors,
            stop: options.stop_after.map(Stop::after),
            launches,
            processes: if self.driver_only { ProcessFilter::nobody() } else { processes },
            blocking_launches: compatible.blocks_launches(),
            error_exitcode: options.error_exitcode,
            log_file: log_file.map(checked).transpose()?,
            report: options.report.clone().map(checked).transpose()?,
            keeps_records: xml_file.is_some(),
            prefix: compatible.prefix.clone(),
            print_limit: Some(compatible.print_limit).filter(|&limit| limit > 0),
            gen_suppressions: options.gen_suppressions,
            stats: options.stats,
            dump_ptx: options.dump_ptx.as_ref().map(std::path::absolute).transpose().context("--dump-ptx")?,
            test_findings: None,
        })
    }
}

/// The folders that do not exist yet, of this one and those above it.
fn missing_folders(path: &Path) -> Vec<PathBuf> {
    path.ancestors().take_while(|folder| !folder.exists()).map(Into::into).collect()
}
