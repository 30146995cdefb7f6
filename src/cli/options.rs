//! The options that `run` and `launch` share, and the exit status that follows from them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{PathBufValueParser, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint, value_parser};
use ptxsan::{Checks, DeviceChoice, LeakCheck, Summary, Tool};
use ptxsan_host_rt::{Escaped, Output, Settings, Suppressions};
use ptxsan_run_protocol::{ApiErrors, Destination};

use super::{TROUBLE, files};

const DEVICES: &[(&str, DeviceChoice)] =
    &[("auto", DeviceChoice::Auto), ("gpu", DeviceChoice::Gpu), ("cpu", DeviceChoice::Cpu)];
const CHECKS: &[(&str, Checks)] = &[("inline", Checks::Inline), ("calls", Checks::Calls), ("none", Checks::None)];
const LEAK_CHECKS: &[(&str, LeakCheck)] =
    &[("full", LeakCheck::Full), ("summary", LeakCheck::Summary), ("no", LeakCheck::No)];
const API_ERRORS: &[(&str, ApiErrors)] =
    &[("all", ApiErrors::All), ("explicit", ApiErrors::Explicit), ("no", ApiErrors::No)];

/// A parser of one of these words.
fn one_of<T: Copy + Send + Sync>(words: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(words.iter().map(|(word, _)| word))
        .try_map(|given| words.iter().find(|(word, _)| *word == given).map(|(_, value)| *value).ok_or("unknown word"))
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time =
        text.strip_suffix('s').unwrap_or(text).parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0, such as 30 or 0.5")
}

/// What is decided when a module is instrumented.
#[derive(Args, Clone, Debug)]
pub struct Mode {
    /// Report every distinct error and go on, skipping each bad access
    #[arg(long)]
    pub recover: bool,
    /// The tuned path, an __asan_* call per access, or no device checks
    #[arg(long, value_name = "MODE", default_value = "inline", value_parser = one_of(CHECKS))]
    pub checks: Checks,
}

impl Mode {
    pub fn library_options(&self) -> ptxsan::Options {
        ptxsan::Options::default().recover(self.recover).checks(self.checks)
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Checking")]
pub struct CheckOptions {
    /// Where kernels run; auto takes a GPU if there is one, and says when it takes the CPU
    #[arg(long, default_value = "auto", value_parser = one_of(DEVICES))]
    pub device: DeviceChoice,
    /// The checks to run: all, memcheck, racecheck, initcheck or synccheck; a comma joins several [default: all on the CPU device, memcheck on a GPU]
    #[arg(long = "tool", value_name = "TOOL", value_delimiter = ',', action = clap::ArgAction::Set)]
    pub tools: Vec<Tool>,
    #[command(flatten)]
    pub mode: Mode,
    /// Slots in the report ring
    #[arg(long, value_name = "N", default_value_t = Settings::default().max_reports)]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(Settings::MOST_REPORTS)))]
    pub max_reports: u32,
    /// The least redzone on each side of an allocation
    #[arg(long, value_name = "BYTES", default_value_t = Settings::default().padding)]
    pub padding: u64,
    /// Also write JSON Lines to this file; %p is ptxsan's process id, %q{NAME} a variable, %% a percent sign
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    #[arg(value_parser = PathBufValueParser::new().map(|pattern| Destination::parse(&pattern).0))]
    pub report: Option<Destination>,
    /// Exit status when there are findings
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub error_exitcode: u8,
    /// Whether memory that is never freed is a finding, a warning, or not looked for
    #[arg(long, value_name = "MODE", default_value = "summary", value_parser = one_of(LEAK_CHECKS))]
    pub leak_check: LeakCheck,
    /// Which failed calls to CUDA are findings; without this, a launch that is refused is a warning
    #[arg(long, value_name = "WHICH", value_parser = one_of(API_ERRORS))]
    pub report_api_errors: Option<ApiErrors>,
    /// Lines of KIND:GLOB or *:GLOB, matched on kernel, function, file or library; or compute-sanitizer's XML
    #[arg(long, value_name = "FILE")]
    pub suppressions: Option<PathBuf>,
    /// After each finding, print the line that would suppress it
    #[arg(long)]
    pub gen_suppressions: bool,
    /// Fail when a kernel (that matches) ran unchecked
    #[arg(long, value_name = "GLOB", num_args = 0..=1, require_equals = true, default_missing_value = "*")]
    pub require_checked: Option<String>,
    /// Write each checked module into this folder, exactly as it is handed to the device
    #[arg(long, value_name = "DIR")]
    pub dump_ptx: Option<PathBuf>,
    /// End the run when one kernel has run this long on the CPU device, and say where its threads were
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// End the program after this long, and give the verdict on what has run
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub stop_after: Option<Duration>,
    /// Add counters to the summary
    #[arg(long)]
    pub stats: bool,
}

impl CheckOptions {
    /// The text of the suppression file, known to parse; empty if there is none.
    pub fn read_suppressions(&self) -> Result<String> {
        let Some(path) = &self.suppressions else { return Ok(String::new()) };
        let text = files::read_text(path)?;
        Suppressions::parse(&text).with_context(|| path.display().to_string())?;
        Ok(text)
    }

    /// The exit status that `summary` calls for, if any. Says so if `--require-checked` is what fails.
    pub fn verdict(&self, summary: &Summary, output: &mut Output) -> Option<u8> {
        let unchecked = self.require_checked.as_ref().and_then(|glob| summary.unchecked_matching(glob).next());
        if let Some(first) = unchecked {
            output.say(format_args!("ptxsan: error: --require-checked, and {} ran unchecked", Escaped(&first.kernel)));
        }
        if !summary.failures.is_empty() {
            Some(TROUBLE)
        } else if !summary.is_clean() {
            Some(self.error_exitcode)
        } else {
            unchecked.map(|_| TROUBLE)
        }
    }
}
