//! Internal to ptxsan: what `ptxsan run` and the processes that it checks say to each other, through a folder that
//! lasts for the run.
//!
//! The command leaves a [`Plan`] there, and each process keeps a [`Journal`]. Both sides are of one build, so neither
//! is a stored format.

mod allocators;
mod any_path;
mod appender;
mod destination;
mod filter;
mod journal;
mod stop;
mod test_runner;

use std::path::{Path, PathBuf};
use std::{fs, io};

use ptxsan_host_rt::{LeakCheck, Output, Process, Reporter, Settings, Suppressions, Tool, xml_document};
use serde::{Deserialize, Serialize};

pub use allocators::{CACHING_ALLOCATORS, CachingAllocator};
pub use destination::{Destination, spare_programs};
pub use filter::{LaunchFilter, NameFilter, ProcessFilter};
pub use journal::{Account, Journal};
pub use stop::Stop;
pub use test_runner::FINDINGS_VARIABLE;

/// The environment variable that names the folder.
pub const FOLDER_VARIABLE: &str = "PTXSAN_RUN_FOLDER";
/// The environment variable that names the user's own NVTX tool, in front of which the interposer stands.
pub const NEXT_NVTX_VARIABLE: &str = "PTXSAN_NEXT_NVTX_TOOL";
const PLAN_FILE: &str = "plan.json";
const RECORDS_FILE: &str = "records.xml";

/// Which failed calls are findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApiErrors {
    /// Also those that NVIDIA's runtime and libraries make of their own accord.
    All,
    /// The program's own.
    Explicit,
    /// None, and a refused launch is no warning either.
    No,
}

/// How every process of a run is to be checked. Paths are absolute, since a process may be anywhere.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// The run's folder.
    #[serde(with = "any_path")]
    pub folder: PathBuf,
    /// NVIDIA's driver library; `None` for the CPU device.
    #[serde(with = "any_path::optional")]
    pub driver: Option<PathBuf>,
    /// The folder for instrumented modules.
    #[serde(with = "any_path")]
    pub cache: PathBuf,
    /// How to check.
    pub settings: Settings,
    /// The text of the suppression file.
    pub suppressions: String,
    /// The tools that were asked for.
    pub tools: Vec<Tool>,
    /// What a leak counts as.
    pub leak_check: LeakCheck,
    /// Which failed calls are findings. With `None`, a refused launch is a warning.
    pub api_errors: Option<ApiErrors>,
    /// When the program is to be stopped.
    pub stop: Option<Stop>,
    /// Which launches are checked.
    pub launches: LaunchFilter,
    /// Which processes are checked.
    pub processes: ProcessFilter,
    /// Whether each launch is waited for.
    pub blocking_launches: bool,
    /// The status with which abort mode ends a process.
    pub error_exitcode: u8,
    /// The file for text, in place of standard error.
    pub log_file: Option<Destination>,
    /// The file for JSON Lines.
    pub report: Option<Destination>,
    /// Whether each finding is also kept as a record of compute-sanitizer's XML.
    pub keeps_records: bool,
    /// What starts compute-sanitizer's line before each finding, if there is to be one.
    pub prefix: Option<String>,
    /// The most findings that a process prints.
    pub print_limit: Option<u64>,
    /// Whether each finding is followed by its suppression.
    pub gen_suppressions: bool,
    /// Whether summaries have counters.
    pub stats: bool,
    /// The folder that each checked module is written to.
    #[serde(with = "any_path::optional")]
    pub dump_ptx: Option<PathBuf>,
    /// The file in which a test runner inside the run wants this process's findings.
    #[serde(with = "any_path::optional")]
    pub test_findings: Option<PathBuf>,
}

impl Plan {
    /// Leaves the plan in its folder.
    pub fn save(&self) -> io::Result<()> {
        fs::write(self.folder.join(PLAN_FILE), serde_json::to_vec(self)?)
    }

    /// The plan of the run that this process is part of.
    pub fn inherited() -> Result<Self, String> {
        let unset = || format!("this libcuda works only under `ptxsan run`, and {FOLDER_VARIABLE} is not set");
        let file = Path::new(&std::env::var_os(FOLDER_VARIABLE).ok_or_else(unset)?).join(PLAN_FILE);
        let plan = fs::read(&file).and_then(|bytes| Ok(serde_json::from_slice::<Self>(&bytes)?.for_test_runner()));
        plan.map_err(|error| format!("cannot read {}: {error}; has `ptxsan run` ended?", file.display()))
    }

    /// The summary's word for the device.
    pub fn device(&self) -> &'static str {
        if self.driver.is_some() { "gpu" } else { "cpu" }
    }

    /// Whether leaks are looked for.
    pub fn looks_for_leaks(&self) -> bool {
        self.leak_check != LeakCheck::No
    }

    /// The calling process's reporter.
    pub fn reporter(&self) -> Result<Reporter, Box<dyn std::error::Error>> {
        let reporter = Reporter::new(self.device(), Suppressions::parse(&self.suppressions)?, self.output()?);
        self.tell_test_runner(&reporter)?;
        Ok(reporter.with_tools(&self.tools).with_leak_check(self.leak_check))
    }

    /// Opens the destinations, which all processes append to.
    pub fn output(&self) -> io::Result<Output> {
        let open = |destination: &Destination| destination.open(&self.folder);
        let text = match &self.log_file {
            Some(path) => Output { text: Some(open(path)?), ..Output::default() },
            None => Output::stderr(),
        };
        let json = self.report.as_ref().map(open).transpose()?;
        let process = Some(Process::current());
        let xml = self.keeps_records.then(|| open(&Destination::at(self.folder.join(RECORDS_FILE)))).transpose()?;
        let Self { print_limit, gen_suppressions, .. } = *self;
        Ok(Output { json, xml, process, prefix: self.prefix.clone(), print_limit, gen_suppressions, ..text })
    }

    /// The records that all processes have kept, as one XML document.
    pub fn records(&self) -> io::Result<String> {
        fs::read_to_string(self.folder.join(RECORDS_FILE)).map(|records| xml_document(&records))
    }
}
