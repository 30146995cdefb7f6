//! Which process wrote a line of JSON Lines, so that the files of many can be merged.

use serde::{Deserialize, Serialize};

/// Where launchers put a process's rank. An inner launcher's comes before that of the Slurm step around it.
const RANK_VARIABLES: [&str; 6] =
    ["OMPI_COMM_WORLD_RANK", "MV2_COMM_WORLD_RANK", "PMI_RANK", "RANK", "PMIX_RANK", "SLURM_PROCID"];

/// A process of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Its rank, under `mpirun`, `srun` or `torchrun`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// The machine's name.
    pub host: String,
    /// Its id on that machine.
    pub pid: u32,
}

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        let rank = RANK_VARIABLES.into_iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Self { rank, host: host.trim_end().into(), pid: std::process::id() }
    }
}
