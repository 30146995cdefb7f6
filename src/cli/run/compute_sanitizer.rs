//! compute-sanitizer's flags, so that its command lines run as they stand.
//!
//! Each is honoured, or has no effect on what is checked, or is named in a warning, or is refused because it is the
//! point of the run. Those that are ptxsan's own too, such as `--tool` and `--leak-check`, are in `options.rs`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use ptxsan_run_protocol::{Destination, LaunchFilter, ProcessFilter};

#[derive(Args)]
#[command(next_help_heading = "From compute-sanitizer (its other flags are accepted too)")]
pub struct Flags {
    /// Check only kernels whose mangled name matches kne=NAME, kns=PART or regex=PATTERN
    #[arg(long, value_name = "FILTER", alias = "kernel-regex")]
    kernel_name: Vec<String>,
    /// Do not check the kernels that match
    #[arg(long, value_name = "FILTER", alias = "kernel-regex-exclude")]
    kernel_name_exclude: Vec<String>,
    /// Leave the first N matching launches unchecked
    #[arg(long, short = 's', value_name = "N", default_value_t = 0)]
    launch_skip: u64,
    /// Check only N matching launches; 0 is all
    #[arg(long, short = 'c', value_name = "N", default_value_t = 0)]
    launch_count: u64,
    /// Whether children are checked too
    #[arg(long, value_name = "WHICH", default_value = "all", value_parser = ["all", "application-only"])]
    target_processes: String,
    /// Check only programs with these file names, or that match regex:PATTERN
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    target_processes_filter: Vec<String>,
    /// Wait for each launch
    #[arg(long, value_name = "yes|no", num_args = 0..=1, require_equals = true, default_missing_value = "yes")]
    #[arg(value_parser = BoolishValueParser::new())]
    force_blocking_launches: Option<bool>,
    /// Any number but 0 waits for each launch
    #[arg(long, value_name = "N", default_value_t = 0, hide = true)]
    force_synchronization_limit: u64,
    /// Write text to this file; %p is ptxsan's process id, %q{NAME} a variable, %% a percent sign
    #[arg(long, value_name = "FILE")]
    log_file: Option<PathBuf>,
    /// Write the findings to the file of --save, in compute-sanitizer's XML; --suppressions reads that too
    #[arg(long)]
    xml: bool,
    /// The file for --xml; %p is ptxsan's process id, %q{NAME} a variable, %% a percent sign
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Put compute-sanitizer's first line before each finding, and its last at the end, both starting with this
    #[arg(long, value_name = "TEXT")]
    pub prefix: Option<String>,
    /// Print at most N findings for each process; 0 is all
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub print_limit: u64,
    /// Under initcheck, report allocations with bytes that are never written
    #[arg(long)]
    track_unused_memory: bool,
    /// Report only those of which this percentage or more is never written
    #[arg(long, value_name = "PERCENT", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=100))]
    unused_memory_threshold: u8,
    /// Say so if the program's exit status is not 0
    #[arg(long, value_name = "yes|no", default_value = "no", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    pub check_exit_code: bool,
    /// Fail if the program never uses CUDA
    #[arg(long, value_name = "yes|no", default_value = "yes", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    pub require_cuda_init: bool,
    /// Read NVTX's annotations of memory pools
    #[arg(long, value_name = "yes|no", default_value = "yes", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    pub nvtx: bool,
    /// Load these libraries into the program, ahead of ptxsan's
    #[arg(long, value_name = "LIBRARIES", value_delimiter = ',')]
    pub preload_library: Vec<PathBuf>,
    /// Do not say which device is taken
    #[arg(long, short)]
    pub quiet: bool,
    #[command(flatten)]
    rest: Rest,
}

/// What becomes of a flag that ptxsan has nothing behind.
#[derive(Clone, Copy)]
enum Handling {
    /// It is about compute-sanitizer's own workings or another of its tools, or asks for what ptxsan does anyway.
    Harmless,
    /// Unless its value is the first text, ptxsan does not do what it asks, as the second text says.
    Lacking(&'static str, &'static str),
    /// Unless its value is the first text, the run would be pointless without it.
    Refused(&'static str, &'static str),
}

const FORMAT: &str = "ptxsan's reports have one format";
const NO_CORE: &str = "ptxsan writes no core dumps";
const NO_RECORDS: &str = "ptxsan has no binary record files; --xml with --save writes XML, and --report JSON Lines";

/// Each other flag, whether it takes a value, and its fate.
#[rustfmt::skip]
const REST: &[(&str, bool, Handling)] = &[
    ("backtrace-short", true, Handling::Lacking("yes", FORMAT)),
    ("binary-patching", true, Handling::Harmless),
    ("check-api-memory-access", true, Handling::Harmless),
    ("check-bulk-copy", true, Handling::Lacking("yes", "bulk copies are always checked")),
    ("check-cache-control", false, Handling::Lacking("", "cache control instructions are not checked")),
    ("check-device-heap", true, Handling::Lacking("yes", "the device heap is always checked")),
    ("check-optix", false, Handling::Harmless),
    ("check-optix-leaks", false, Handling::Lacking("", "OptiX resources are not tracked")),
    ("check-tensor-ops", true, Handling::Lacking("no", "tensor instructions are not checked")),
    ("check-warpgroup-mma", true, Handling::Lacking("no", "wgmma instructions are not checked")),
    ("coredump-behavior", true, Handling::Harmless),
    ("coredump-name", true, Handling::Harmless),
    ("demangle", true, Handling::Lacking("full", FORMAT)),
    ("destroy-on-device-error", true, Handling::Lacking("context", "to go on after an error, pass --recover")),
    ("detect-missing-module-unload", false, Handling::Lacking("", "modules that are never unloaded are not reported")),
    ("generate-coredump", false, Handling::Lacking("", NO_CORE)),
    ("ignore-getprocaddress-notfound", false, Handling::Harmless),
    ("initcheck-address-space", true, Handling::Harmless),
    ("injection-path", true, Handling::Harmless),
    ("injection-path32", true, Handling::Harmless),
    ("kill", false, Handling::Harmless),
    ("language", true, Handling::Lacking("c", "thread and block indices always start at 0")),
    ("launch-timeout", true, Handling::Harmless),
    ("max-connections", true, Handling::Harmless),
    ("missing-barrier-init-is-fatal", true, Handling::Harmless),
    ("mode", true, Handling::Refused("launch-and-attach", "ptxsan cannot attach to a running program")),
    ("num-callers-device", true, Handling::Lacking("0", FORMAT)),
    ("num-callers-host", true, Handling::Lacking("0", FORMAT)),
    ("num-cuda-barriers", true, Handling::Harmless),
    ("port", true, Handling::Harmless),
    ("print-level", true, Handling::Harmless),
    ("print-session-details", false, Handling::Lacking("", "`ptxsan doctor` describes the machine")),
    ("racecheck-continue-on-deadlock", true, Handling::Harmless),
    ("racecheck-deadlock-timeout", true, Handling::Harmless),
    ("racecheck-detect-level", true, Handling::Harmless),
    ("racecheck-memcpy-async", true, Handling::Harmless),
    ("racecheck-num-workers", true, Handling::Harmless),
    ("racecheck-report", true, Handling::Harmless),
    ("racecheck-trace-sync", true, Handling::Harmless),
    ("read", true, Handling::Refused("", NO_RECORDS)),
    ("report-device-side-allocation-failure", true, Handling::Lacking("no", "an in-kernel malloc that fails is not reported")),
    ("save-session-details", false, Handling::Harmless),
    ("show-backtrace", true, Handling::Lacking("yes", FORMAT)),
    ("strip-paths", true, Handling::Harmless),
    ("support-32bit", false, Handling::Harmless),
    ("track-stream-ordered-races", true, Handling::Harmless),
    ("unused-shared-memory-report-limit", true, Handling::Harmless),
];

/// Those of [`REST`] that were given, with their values.
struct Rest(Vec<(&'static str, Option<String>, Handling)>);

impl Args for Rest {
    fn augment_args(command: Command) -> Command {
        command.args(REST.iter().map(|&(name, takes_value, _)| {
            let action = if takes_value { ArgAction::Set } else { ArgAction::SetTrue };
            Arg::new(name).long(name).action(action).hide(true)
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Rest {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = REST.iter().filter_map(|&(name, takes_value, handling)| match takes_value {
            true => matches.get_one::<String>(name).map(|value| (name, Some(value.clone()), handling)),
            false => matches.get_flag(name).then_some((name, None, handling)),
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|rest| *self = rest)
    }
}

/// Releases before CUDA 12 give their switches a value, as in `--xml yes`, which would be taken for the program.
pub fn drop_old_style_values(args: &mut Vec<OsString>) {
    let switches = REST.iter().filter(|(_, takes_value, _)| !takes_value).map(|(name, ..)| *name);
    let own = ["force-blocking-launches", "track-unused-memory", "xml"];
    let switches: Vec<_> = switches.chain(own).map(|name| format!("--{name}")).collect();
    let root = <crate::cli::Command as clap::CommandFactory>::command();
    let Some(run) = root.find_subcommand("run").filter(|_| args.get(1).is_some_and(|name| name == "run")) else {
        return;
    };
    let takes_next = |word: &str| {
        let is_it = |arg: &&Arg| {
            arg.get_long().is_some_and(|long| word.strip_prefix("--") == Some(long))
                || arg.get_short().is_some_and(|short| word == format!("-{short}"))
        };
        run.get_arguments()
            .find(is_it)
            .is_some_and(|arg| arg.get_action().takes_values() && !arg.is_require_equals_set())
    };
    // The program's own arguments start at the first word that is neither a flag nor a flag's value.
    let mut at = 2;
    while let Some(word) =
        args.get(at).and_then(|word| word.to_str()).filter(|word| word.starts_with('-') && *word != "--")
    {
        match args.get(at + 1).filter(|_| switches.iter().any(|switch| switch == word)).and_then(|next| next.to_str()) {
            Some("yes") => drop(args.remove(at + 1)),
            Some("no") => drop(args.drain(at..at + 2)),
            _ => at += 1 + usize::from(takes_next(word)),
        }
    }
}

impl Flags {
    /// A line for each flag that asks for something which ptxsan lacks; an error if that is the point of the run.
    pub fn warnings(&self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (name, value, handling) in &self.rest.0 {
            let flag = value.as_ref().map_or(format!("--{name}"), |value| format!("--{name} {value}"));
            let is = |fine: &str| value.as_deref().is_some_and(|value| value == fine || (fine == "no" && is_no(value)));
            match *handling {
                Handling::Lacking(fine, why) if !is(fine) => warnings.push(format!("{flag} is ignored: {why}")),
                Handling::Refused(fine, why) if !is(fine) => bail!("{flag}: {why}"),
                _ => {}
            }
        }
        match (self.xml, &self.save) {
            (true, None) => warnings.push("--xml is ignored: --save must name its file".into()),
            (false, Some(_)) => warnings.push(format!("--save is ignored: {NO_RECORDS}")),
            _ => {}
        }
        Ok(warnings)
    }

    pub fn filters(&self) -> Result<(LaunchFilter, ProcessFilter)> {
        let (include, exclude) = (self.kernel_name.clone(), self.kernel_name_exclude.clone());
        let launches = LaunchFilter { include, exclude, skip: self.launch_skip, count: self.launch_count };
        let parent = (self.target_processes == "application-only").then(std::process::id);
        let processes = ProcessFilter { parent, names: self.target_processes_filter.clone() };
        launches.names().and(processes.names()).map_err(|why| anyhow!(why))?;
        Ok((launches, processes))
    }

    pub fn unused_threshold(&self) -> Option<u8> {
        self.track_unused_memory.then_some(self.unused_memory_threshold)
    }

    pub fn blocks_launches(&self) -> bool {
        self.force_blocking_launches == Some(true) || self.force_synchronization_limit > 0
    }

    pub fn log_file(&self) -> Result<Option<Destination>> {
        self.log_file.as_deref().map(|pattern| destination("--log-file", pattern)).transpose()
    }

    /// The file for XML, if there is to be one.
    pub fn xml_file(&self) -> Result<Option<PathBuf>> {
        let pattern = self.save.as_deref().filter(|_| self.xml);
        pattern.map(|pattern| Ok(destination("--save", pattern)?.path())).transpose()
    }
}

fn destination(flag: &str, pattern: &Path) -> Result<Destination> {
    match Destination::parse(pattern) {
        (_, true) => bail!("{flag} {}: a % must start %p, %q{{NAME}} or %%", pattern.display()),
        (destination, false) => Ok(destination),
    }
}

fn is_no(value: &str) -> bool {
    ["no", "false", "off", "0"].contains(&value)
}
