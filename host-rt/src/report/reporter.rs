//! The one place that every finding passes: it is suppressed, folded into an equal one, or counted and written.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Gap, Output, RuleUse, Stats, Summary, Suppressions, Unchecked, default_suppression};
use crate::error::{Error, Result};
use crate::finding::{Escaped, Identity, Kind, Report, Warnings};
use crate::settings::LeakCheck;
use crate::tool::Tool;

/// Counts the findings of a process, or of one library device, and writes each distinct one as it arrives.
/// Warnings wait for the summary.
pub struct Reporter {
    suppressions: Suppressions,
    leak_check: LeakCheck,
    tools: Vec<Tool>,
    state: Mutex<State>,
}

/// Is told the text of whatever makes a run fail, and whether that is a finding.
pub type Listener = Box<dyn FnMut(&str, bool) + Send>;

struct State {
    output: Output,
    listener: Option<Listener>,
    seen: BTreeSet<Identity>,
    /// Findings whose repeats are hidden too, each with its rule.
    hidden: BTreeMap<Identity, usize>,
    unchecked: BTreeMap<String, Unchecked>,
    warnings: Warnings,
    /// Findings that wait for their launches to end.
    pending: BTreeMap<Identity, Report>,
    /// Incremented whenever `warnings` or `pending` changes.
    unwritten_revision: u64,
    summary: Summary,
    stats: Stats,
}

impl Reporter {
    /// `device` is `cpu` or `gpu`.
    pub fn new(device: &str, suppressions: Suppressions, output: Output) -> Self {
        let rules = suppressions.rules().map(|rule| RuleUse { rule: rule.into(), findings: 0 });
        let summary = Summary { device: device.into(), suppressions: rules.collect(), ..Summary::default() };
        let state = State {
            output,
            listener: None,
            seen: BTreeSet::new(),
            hidden: BTreeMap::new(),
            unchecked: BTreeMap::new(),
            warnings: Warnings::default(),
            pending: BTreeMap::new(),
            unwritten_revision: 0,
            summary,
            stats: Stats::default(),
        };
        Self { suppressions, leak_check: LeakCheck::Full, tools: Vec::new(), state: Mutex::new(state) }
            .with_tools(&[Tool::Memcheck])
    }

    /// Sets whether leaks are findings, as they are at first, or warnings.
    pub fn with_leak_check(self, leak_check: LeakCheck) -> Self {
        Self { leak_check, ..self }
    }

    /// Chooses the tools, which the summary names. With none, all run that the device has.
    pub fn with_tools(mut self, asked: &[Tool]) -> Self {
        let summary = &mut self.state.get_mut().summary;
        self.tools = Tool::running(asked, summary.device == "cpu");
        summary.tools = self.tools.iter().map(Tool::to_string).collect();
        self
    }

    /// The tools that run.
    pub(crate) fn tools(&self) -> &[Tool] {
        &self.tools
    }

    /// Takes a finding or a warning, and says whether it counts: false if a suppression hides it.
    pub fn submit(&self, report: &Report) -> bool {
        let rule = self.suppressions.hiding(report);
        let default = default_suppression(report);
        let state = &mut *self.state.lock();
        if let Some(rule) = rule.filter(|&rule| self.suppressions.covers_repeats(rule)) {
            state.hidden.insert(report.identity(), rule);
        }
        let rule = rule.or_else(|| state.hiding_repeat(report));
        let rule = rule.or_else(|| default.map(|default| state.listed(default)));
        if let Some(rule) = rule {
            state.summary.suppressed += 1;
            state.summary.suppressions[rule].findings += 1;
        } else if report.is_warning || report.kind == Kind::Leak && self.leak_check == LeakCheck::Summary {
            let before = state.warnings.count();
            state.warnings.add(report.clone());
            // A launch may be refused without end, and its count is not worth a journal's entry each time.
            state.unwritten_revision += u64::from(report.kind == Kind::Leak || state.warnings.count() > before);
        } else if report.kind == Kind::Leak || state.seen.insert(report.identity()) {
            state.unwritten_revision += u64::from(state.pending.remove(&report.identity()).is_some());
            state.summary.findings += 1;
            state.tell(report, true);
            if let Err(error) = state.output.finding(report) {
                state.fail(format!("could not write the report file: {error}"));
            }
        } else {
            state.summary.repeats += report.count;
        }
        rule.is_none()
    }

    /// Submits the finding of a host call. The call then fails, unless a suppression hides the finding.
    pub(crate) fn reject_call(&self, report: Report) -> Result<()> {
        let rejects = self.submit(&report) && report.kind.properties().stops_program;
        if rejects { Err(Error::Reported(Box::new(report))) } else { Ok(()) }
    }

    /// [`Reporter::submit`], for what [`Report::to_json`] gave, perhaps in another release.
    pub fn submit_json(&self, json: &str) {
        match serde_json::from_str::<Report>(json) {
            Ok(report) => drop(self.submit(&report.restored())),
            Err(error) => self.fail(format!("cannot read a finding of ptxsan's library: {error}")),
        }
    }

    /// Takes back a warning that was submitted, as many times as it counts.
    pub fn withdraw(&self, warning: &Report) {
        let state = &mut *self.state.lock();
        state.warnings.withdraw(warning);
        state.unwritten_revision += 1;
    }

    /// Keeps a finding that is to be submitted later, in case the process does not get that far.
    pub(crate) fn hold_pending(&self, report: Report) {
        let state = &mut *self.state.lock();
        let is_hidden = self.suppressions.hiding(&report).or_else(|| state.hiding_repeat(&report)).is_some();
        if !is_hidden && !state.seen.contains(&report.identity()) {
            state.pending.insert(report.identity(), report);
            state.unwritten_revision += 1;
        }
    }

    /// Has the summary say that the program was stopped. The program runs on for a moment, so that is the last output.
    pub fn stop_after(&self, time: Duration) {
        self.state.lock().summary.stopped_after = Some(time);
    }

    /// Has `listener` told of each finding and failure from now on.
    pub fn listen(&self, listener: Listener) {
        self.state.lock().listener = Some(listener);
    }

    /// Resets deduplication, so that a finding which equals an earlier one is reported again.
    pub fn forget_findings(&self) {
        self.state.lock().seen.clear();
    }

    /// The suppressions in force.
    pub fn suppressions(&self) -> &Suppressions {
        &self.suppressions
    }

    pub(crate) fn count_repeats(&self, hits: u64) {
        self.state.lock().summary.repeats += hits;
    }

    /// Counts a launch.
    pub fn count_launch(&self) {
        self.state.lock().summary.launches += 1;
    }

    pub(crate) fn count_dropped(&self, dropped: u64) {
        self.state.lock().summary.dropped += dropped;
    }

    /// Changes the counters.
    pub fn update_stats(&self, update: impl FnOnce(&mut Stats)) {
        update(&mut self.state.lock().stats);
    }

    /// Lists a kernel, by its mangled name, as having run wholly or partly unchecked. The first reason stays.
    pub fn unchecked(&self, symbol: &str, reason: &str) {
        let unchecked = &mut self.state.lock().unchecked;
        if !unchecked.contains_key(symbol) {
            unchecked.insert(symbol.into(), Unchecked::new(symbol, reason.into()));
        }
    }

    /// Lists a host function as called and not wholly checked. The first reason stays.
    pub fn unchecked_call(&self, call: &str, reason: &str) {
        self.state.lock().summary.note_unchecked_call(call, reason);
    }

    pub(crate) fn note_gap(&self, gap: Gap) {
        let (call, reason) = gap.describe();
        self.unchecked_call(&call, &reason);
    }

    /// The launches so far, and a number that grows whenever anything else in the summary changes but its counters.
    pub fn progress(&self) -> (u64, u64) {
        let State { summary, unchecked, unwritten_revision, .. } = &*self.state.lock();
        let listed = unchecked.len() + summary.unchecked_calls.len() + summary.failures.len();
        let counted = summary.findings + summary.suppressed + summary.dropped + summary.repeats;
        (summary.launches, counted + unwritten_revision + listed as u64)
    }

    /// Records that ptxsan could not do its job, so that the run cannot pass as clean.
    pub fn fail(&self, why: impl Display) {
        self.state.lock().fail(why.to_string());
    }

    /// Writes a line of text among the findings.
    pub fn say(&self, what: impl Display) {
        self.state.lock().output.say(what);
    }

    /// The warnings so far, folded by place, the largest first.
    pub fn warnings(&self) -> Vec<Report> {
        self.state.lock().warnings.sorted()
    }

    /// The pending findings and the warnings, if they have changed since `revision`, which is brought up to date.
    pub fn unwritten_since(&self, revision: &mut u64) -> Option<[Vec<Report>; 2]> {
        let state = self.state.lock();
        let has_changed = std::mem::replace(revision, state.unwritten_revision) != *revision;
        has_changed.then(|| [state.pending.values().cloned().collect(), state.warnings.sorted()])
    }

    /// The totals so far.
    pub fn summary(&self) -> Summary {
        self.state.lock().summary()
    }

    /// Writes the warnings and the summary, with its counters if `stats`, and returns it.
    pub fn finish(&self, stats: bool) -> Summary {
        let state = &mut *self.state.lock();
        let mut summary = state.summary();
        summary.stats.take_if(|_| !stats);
        let State { output, warnings, .. } = state;
        if let Err(error) = output.warnings(&warnings.sorted()).and(output.summary(&summary)) {
            let why = format!("could not write the report file: {error}");
            output.say(format_args!("ptxsan: {why}"));
            summary.failures.push(why);
        }
        if summary.stopped_after.is_some() {
            output.silence();
        }
        summary
    }
}

impl State {
    fn summary(&self) -> Summary {
        let (unchecked, stats) = (self.unchecked.values().cloned().collect(), Some(self.stats.clone()));
        Summary { unchecked, warnings: self.warnings.count(), stats, ..self.summary.clone() }
    }

    fn hiding_repeat(&self, report: &Report) -> Option<usize> {
        if self.hidden.is_empty() { None } else { self.hidden.get(&report.identity()).copied() }
    }

    fn tell(&mut self, what: impl Display, is_finding: bool) {
        self.listener.iter_mut().for_each(|listener| listener(&what.to_string(), is_finding));
    }

    /// The place of a default suppression in the summary, which lists only those that have hidden something.
    fn listed(&mut self, rule: &str) -> usize {
        let rules = &mut self.summary.suppressions;
        rules.iter().position(|known| known.rule == rule).unwrap_or_else(|| {
            rules.push(RuleUse { rule: rule.into(), findings: 0 });
            rules.len() - 1
        })
    }

    fn fail(&mut self, why: String) {
        self.tell(format_args!("ptxsan: {}\n", Escaped(&why)), false);
        if !self.summary.failures.contains(&why) {
            self.summary.failures.push(why);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::finding::{Access, Frame, Space};

    fn double_free(function: &str) -> Report {
        let frame = Frame { file: Some("a.cu".into()), line: Some(3), ..Frame::in_function(Some(function)) };
        Report { frames: vec![frame], ..Report::new(Kind::DoubleFree, Space::Global, Access::None, 0x100, 0) }
    }

    #[test]
    fn equal_findings_are_written_once_and_suppressed_ones_counted() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let output = Output { json: Some(Box::new(file.reopen().unwrap())), ..Output::default() };
        let reporter = Reporter::new("cpu", Suppressions::parse("*:known").unwrap(), output);
        let counted = ["main", "known", "main"].map(|function| reporter.submit(&double_free(function)));
        assert_eq!(counted, [true, false, true]);
        reporter.unchecked("_Z1kv", "no PTX");
        reporter.finish(false);

        let text = std::fs::read_to_string(&file).unwrap();
        let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let finding = json!({"type": "finding", "kind": "double-free", "space": "global", "access": "none", "size": 0,
            "address": "0x100", "count": 1, "kernel": null, "block": null, "thread": null, "object": null,
            "frames": [{"function": "main", "file": "a.cu", "line": 3}]});
        let summary = json!({"type": "summary", "schema": 1, "device": "cpu", "findings": 1, "suppressed": 1,
            "warnings": 0, "tools": ["memcheck"], "dropped": 0, "launches": 0, "repeats": 1,
            "unchecked": [{"kernel": "k()", "reason": "no PTX"}],
            "suppressions": [{"rule": "*:known", "findings": 1}]});
        assert_eq!(lines, [finding, summary]);
    }

    #[test]
    fn a_report_file_that_cannot_be_written_fails_the_run() {
        let full = std::fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
        let output = Output { json: Some(Box::new(full)), ..Output::default() };
        assert!(!Reporter::new("cpu", Suppressions::default(), output).finish(false).is_clean());
    }
}
