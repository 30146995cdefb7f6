//! The end of a run: what its processes could not say themselves, and its exit status.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use ptxsan::Summary;
use ptxsan_host_rt::{Output, Process};
use ptxsan_run_protocol::{Account, Plan, Stop};

use super::Run;
use crate::cli::TROUBLE;

const UNWRITTEN: &str = "cannot write the report file";

/// How the program ended.
pub struct Ending {
    /// Its process id.
    pub program: u32,
    /// Its own, or that of the signal which ended the wait for its children.
    pub status: ExitStatus,
    /// Whether ptxsan was sent a signal that asks for the run's end.
    pub was_interrupted: bool,
    /// The processes that `--stop-after` killed.
    pub stopped: Vec<u32>,
}

impl Ending {
    /// The program's status, which is success if `--stop-after` is what ended it.
    pub fn status(&self) -> ExitStatus {
        let is_ours = self.status.signal().is_some_and(|signal| [libc::SIGKILL, Stop::signal()].contains(&signal));
        if is_ours && !self.stopped.is_empty() { ExitStatus::default() } else { self.status }
    }

    /// Why the check is incomplete, if a signal has cut the run short.
    fn interruption(&self, accounts: &[Account]) -> Option<String> {
        let status = self.status();
        // A child's signal is known only to its parent. Correct programs kill their workers too, and then succeed.
        let has_lost_a_child = accounts.iter().any(|account| !account.finished && account.process != self.program);
        let how = match status.code() {
            None => format!("the program ended with {status}"),
            Some(129..=192) if has_lost_a_child => {
                format!("the program ended with {status}, which stands for a signal")
            }
            Some(_) if self.was_interrupted && accounts.iter().any(|account| !account.finished) => {
                "the run was interrupted by a signal".into()
            }
            Some(_) => return None,
        };
        Some(format!("{how}, so the check is incomplete"))
    }
}

impl Run {
    /// Gives the exit status if it is not to be the program's own.
    pub(super) fn conclude(
        &self,
        plan: &Plan,
        mut accounts: Vec<Account>,
        ending: &Ending,
        output: &mut Output,
    ) -> Result<Option<u8>> {
        let (status, interruption) = (ending.status(), ending.interruption(&accounts));
        let stopped_after = plan.stop.map(|stop| stop.after).filter(|_| !ending.stopped.is_empty());
        if self.compatible.check_exit_code && !status.success() && interruption.is_none() {
            output.say(format_args!("ptxsan: the program ended with {status}"));
        }
        let mut closing = Summary::default();
        (closing.device, closing.stopped_after) = (plan.device().into(), stopped_after);
        closing.failures.extend(interruption.clone());
        if accounts.is_empty() && !self.driver_only {
            return self.never_reached(closing, status, output);
        }

        let unreported = plan.unreported_by_test_runners().context("cannot read what the tests have left")?;
        if let Some(findings) = unreported.filter(|_| plan.log_file.is_none()) {
            output.say("\nptxsan: the tests were cut short");
            findings.iter().for_each(|text| output.say(text));
            accounts.iter().filter(|account| account.finished).for_each(|account| output.say(&account.summary));
        }
        let is_one_of_many = accounts.len() > 1;
        for account in accounts.iter_mut().filter(|account| !account.finished) {
            if ending.stopped.contains(&account.process) {
                account.summary.stopped_after = stopped_after;
                let why = "the process did not answer --stop-after, so its last reports may be missing";
                account.summary.failures.extend((account.summary.launches > 0).then(|| why.into()));
            }
            if is_one_of_many {
                output.say(format_args!("ptxsan: process {} ended abruptly:", account.process));
            }
            // An interruption leaves the exit status to the findings, or else to the signal.
            let mut summary = account.summary.clone();
            summary.failures.extend(interruption.clone());
            output.process = Some(Process { pid: account.process, rank: account.rank, ..Process::current() });
            account.pending.iter().try_for_each(|finding| output.finding(finding)).context(UNWRITTEN)?;
            output.warnings(&account.warnings).and(output.summary(&summary)).context(UNWRITTEN)?;
        }
        if is_one_of_many {
            let failing = accounts.iter().filter(|account| !account.summary.is_clean()).count();
            output.say(format_args!("ptxsan: {} processes checked, {failing} with errors", accounts.len()));
        }

        // The summaries of processes that ended earlier do not tell how the run did.
        let is_untold = interruption.is_some() && accounts.iter().all(|account| account.finished)
            || stopped_after.is_some() && accounts.iter().all(|account| account.summary.stopped_after.is_none());
        if is_untold || is_one_of_many {
            interruption.iter().for_each(|why| output.say(format_args!("ptxsan: {why}")));
            stopped_after.inspect(|time| output.say(format_args!("ptxsan: the program was stopped after {time:?}")));
        }
        if is_untold {
            output.process = Some(Process::current());
            output.record_summary(&closing).context(UNWRITTEN)?;
        }
        let mut summaries: Vec<_> = accounts.iter().map(|account| &account.summary).collect();
        summaries.sort_by_key(|summary| (summary.failures.is_empty(), summary.is_clean()));
        Ok(summaries.into_iter().find_map(|summary| self.options.verdict(summary, output)))
    }

    fn never_reached(&self, mut summary: Summary, status: ExitStatus, output: &mut Output) -> Result<Option<u8>> {
        let why = match summary.stopped_after {
            Some(_) => "nothing was checked: no process had used CUDA when the program was stopped",
            None => {
                "nothing was checked: no process used CUDA through ptxsan's driver. A program misses it if it opens \
                 libcuda by its absolute path, clears its environment, or is setuid"
            }
        };
        if self.compatible.require_cuda_init {
            summary.failures.push(format!("{why}; if this is expected, pass --require-cuda-init no"));
        } else {
            output.say(format_args!("ptxsan: warning: {why}"));
        }
        output.summary(&summary).context(UNWRITTEN)?;
        // A program that failed before it got to CUDA has the better explanation.
        Ok((!summary.is_clean() && status.success()).then_some(TROUBLE))
    }
}
