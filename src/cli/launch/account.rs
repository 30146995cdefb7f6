//! What `launch` writes: findings as they arrive, then the summary. Its report file is made once the kernel has started.

use std::fs::File;
use std::path::PathBuf;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use ptxsan::{Device, Report, Summary};
use ptxsan_host_rt::{Output, Process};
use ptxsan_run_protocol::{Destination, Stop};

use crate::cli::TROUBLE;
use crate::cli::options::CheckOptions;
use crate::cli::signals::{Signals, die_of};

const INTERVAL: Duration = Duration::from_millis(100);
const UNWRITTEN: &str = "cannot write the report file";

pub struct Account<'a> {
    pub output: Output,
    options: &'a CheckOptions,
    /// The report file, until it is made.
    unopened: Option<PathBuf>,
    stop: Option<Stop>,
}

impl<'a> Account<'a> {
    pub fn new(options: &'a CheckOptions) -> Self {
        let output = Output { gen_suppressions: options.gen_suppressions, ..Output::stderr() };
        let unopened = options.report.as_ref().map(Destination::path);
        Self { output, options, unopened, stop: options.stop_after.map(Stop::after) }
    }

    fn open(&mut self) -> Result<()> {
        if let Some(path) = self.unopened.take() {
            let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
            self.output.json = Some(Box::new(file));
            self.output.process = Some(Process::current());
        }
        Ok(())
    }

    pub fn show(&mut self, reports: impl IntoIterator<Item = Report>) -> Result<()> {
        let mut written = self.open();
        for mut report in reports {
            // The only host code is ours.
            report.launched.clear();
            [&mut report.object, &mut report.landed_in]
                .into_iter()
                .flatten()
                .for_each(|object| object.allocated.retain(|frame| frame.library.is_none()));
            written = written.and(self.output.finding(&report).context(UNWRITTEN));
        }
        written
    }

    /// Writes the warnings and the summary.
    pub fn close(&mut self, device: &Device, mut summary: Summary) -> Result<()> {
        summary.stats.take_if(|_| !self.options.stats);
        let opened = self.open();
        opened.and(self.output.warnings(&device.warnings()).and(self.output.summary(&summary)).context(UNWRITTEN))
    }

    /// Runs `launch`, and shows what its kernel finds if that takes long. A signal or `--stop-after` ends ptxsan here.
    pub fn watch<T>(&mut self, device: &Device, launch: impl FnOnce() -> T) -> Result<T> {
        let (hangs_up, ended) = channel::<()>();
        let signals = Signals::catch();
        std::thread::scope(|scope| {
            let watcher = scope.spawn(move || {
                let is_running = || ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout);
                let mut written = Ok(());
                while is_running() {
                    let (signal, stop) = (signals.pending(), self.stop.filter(|stop| stop.remaining().is_zero()));
                    let is_over = signal.is_some() || stop.is_some();
                    if device.summary().launches > 0 {
                        written = written.and(self.show(device.reports_while_running(is_over)));
                    }
                    // A launch that has just ended may hold reports of its own.
                    if is_over && is_running() {
                        self.end_early(device, signal, stop, written);
                    }
                }
                written
            });
            let outcome = launch();
            drop(hangs_up);
            watcher.join().expect("watching does not panic").map(|()| outcome)
        })
    }

    fn end_early(&mut self, device: &Device, signal: Option<i32>, stop: Option<Stop>, written: Result<()>) -> ! {
        let mut summary = device.summary();
        summary.stopped_after = stop.map(|stop| stop.after);
        summary.failures.extend(written.err().map(|error| format!("{error:#}")));
        let mut verdict = self.options.verdict(&summary, &mut self.output);
        summary
            .failures
            .extend(signal.map(|signal| format!("signal {signal} ended the launch, so the check is incomplete")));
        if let Err(error) = self.close(device, summary) {
            crate::cli::complain(&error);
            verdict = Some(TROUBLE);
        }
        match (verdict, signal) {
            (None, Some(signal)) => die_of(signal),
            _ => std::process::exit(verdict.unwrap_or(0).into()),
        }
    }
}
