//! The JSON Lines of many processes merged into one report, with equal findings folded together.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, Read};

use serde::Deserialize;
use serde_json::Value;

use super::output::SCHEMA;
use super::{Process, Summary};
use crate::error::Result;
use crate::finding::{Identity, Kind, Report, WarningKey, counted};

/// The longest line that is read. A summary with a hundred thousand unchecked kernels is shorter.
const LONGEST_LINE: u64 = 256 << 20;
/// Processes without a rank that a finding lists before it says "and more".
const LISTED: usize = 8;

/// Who wrote a line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Writer {
    Named(Process),
    /// Lines that name no process have only their file, and the number of summaries before them.
    File(String, usize),
}

impl Writer {
    fn rank(&self) -> Option<u32> {
        if let Self::Named(process) = self { process.rank } else { None }
    }

    fn name(&self) -> String {
        match self {
            Self::Named(Process { rank: Some(rank), .. }) => format!("rank {rank}"),
            Self::Named(Process { pid, host, .. }) => format!("process {pid} on {host}"),
            Self::File(file, 0) => file.clone(),
            Self::File(file, earlier) => format!("process {} of {file}", earlier + 1),
        }
    }
}

/// One fault or warning, and all that hit it.
pub struct Folded {
    /// The report of the first of them, by rank, with the hits of all.
    pub report: Report,
    writers: BTreeSet<Writer>,
}

impl Folded {
    /// The ranks that hit it, in order.
    pub fn ranks(&self) -> Vec<u32> {
        self.writers.iter().filter_map(Writer::rank).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// "hit by ranks 0-2, 5".
    fn sentence(&self) -> String {
        let ranks = self.ranks();
        let runs = ranks.chunk_by(|rank, next| rank + 1 == *next).map(|run| match run {
            [first, _, .., last] => format!("{first}-{last}"),
            short => short.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
        });
        let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
        let mut names =
            Vec::from_iter((!ranks.is_empty()).then(|| format!("{noun} {}", Vec::from_iter(runs).join(", "))));
        let mut others = self.writers.iter().filter(|writer| writer.rank().is_none());
        names.extend(others.by_ref().take(LISTED).map(Writer::name));
        names.extend(Some(others.count()).filter(|&more| more > 0).map(|more| format!("and {more} more")));
        format!("hit by {}", names.join(", "))
    }
}

/// What has been read so far.
#[derive(Default)]
pub struct Merge {
    /// Beside a fault's identity: its object's name, and the size of a leak.
    findings: BTreeMap<(Identity, Option<String>, u64), Folded>,
    warnings: BTreeMap<WarningKey, Folded>,
    summary: Summary,
    /// Each process, and whether its summary has come.
    writers: BTreeMap<Writer, bool>,
}

/// The result of a [`Merge`].
pub struct Merged {
    /// The distinct faults, in a stable order. The note of each says who hit it.
    pub findings: Vec<Folded>,
    /// The warnings, folded by place, the largest first.
    pub warnings: Vec<Folded>,
    /// The totals. Its failures include the processes that left no summary.
    pub summary: Summary,
    /// The number of processes.
    pub processes: usize,
}

impl Merged {
    /// "4 processes checked, 2 with errors".
    pub fn totals(&self) -> String {
        let failing: BTreeSet<&Writer> = self.findings.iter().flat_map(|finding| &finding.writers).collect();
        let incomplete = if self.summary.failures.is_empty() { "" } else { "; the check is incomplete" };
        format!("{} checked, {} with errors{incomplete}", counted(self.processes as u64, "process"), failing.len())
    }
}

impl Merge {
    /// Adds one file. An error names the line, but not the file.
    pub fn read(&mut self, file: &str, mut input: impl BufRead) -> Result<(), String> {
        let (mut bytes, mut summaries, mut is_empty) = (Vec::new(), 0, true);
        for number in 1.. {
            bytes.clear();
            match input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes).map_err(|error| error.to_string())? {
                0 => break,
                length if length as u64 == LONGEST_LINE => {
                    return Err(format!("line {number}: it is over 256 MiB long"));
                }
                _ => {}
            }
            let text = String::from_utf8_lossy(&bytes);
            let line = text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\0'));
            is_empty &= line.is_empty();
            match serde_json::from_str(line) {
                _ if line.is_empty() => {}
                Ok(row) => self.add(&row, file, &mut summaries).map_err(|why| format!("line {number}: {why}"))?,
                Err(error)
                    if error.is_eof() && line.starts_with('{') && input.fill_buf().is_ok_and(<[u8]>::is_empty) =>
                {
                    self.summary.failures.push(format!("{file}: line {number} is cut short, and is left out"));
                }
                Err(error) => return Err(format!("line {number}, column {}: this is not JSON Lines", error.column())),
            }
        }
        if is_empty {
            self.summary.failures.push(format!("{file} is empty: its run was killed, or has not ended"));
        }
        Ok(())
    }

    fn add(&mut self, row: &Value, file: &str, summaries: &mut usize) -> Result<(), String> {
        let unread = |error: serde_json::Error| format!("{error}; is it from a later ptxsan?");
        let process = Option::<Process>::deserialize(&row["process"]).map_err(unread)?;
        let writer = process.map_or_else(|| Writer::File(file.into(), *summaries), Writer::Named);
        match row["type"].as_str() {
            Some("finding") => {
                self.fold(Report::deserialize(row).map_err(unread)?.restored(), writer.clone());
                self.writers.entry(writer).or_insert(false);
            }
            Some("warning") => {
                self.fold_warning(Report::deserialize(row).map_err(unread)?.restored().into_warning(), writer.clone());
                self.writers.entry(writer).or_insert(false);
            }
            Some("summary") if row["schema"] != SCHEMA => {
                return Err(format!("its schema is {}, and this ptxsan reads schema {SCHEMA}", row["schema"]));
            }
            Some("summary") => {
                let summary = Summary::deserialize(row).map_err(unread)?;
                // One without tools is the command's own, and stands for no checked process.
                let was_checked = !summary.tools.is_empty();
                self.sum(summary, &writer);
                if was_checked {
                    self.writers.insert(writer, true);
                }
                *summaries += 1;
            }
            // A later release may add kinds of line.
            Some(_) => {}
            None => return Err("it has no `type`, so it is not from `ptxsan --report`".into()),
        }
        Ok(())
    }

    fn fold(&mut self, report: Report, writer: Writer) {
        let object = report.object.as_ref().and_then(|object| object.name.clone());
        let key = (report.identity(), object, if report.kind == Kind::Leak { report.size } else { 0 });
        let first = || Folded { report: Report { count: 0, ..report.clone() }, writers: BTreeSet::new() };
        let folded = self.findings.entry(key).or_insert_with(first);
        let count = folded.report.count.saturating_add(report.count);
        if folded.writers.first().is_some_and(|first| writer < *first) {
            folded.report = report;
        }
        folded.report.count = count;
        folded.writers.insert(writer);
    }

    fn fold_warning(&mut self, report: Report, writer: Writer) {
        match self.warnings.entry(report.warning_key()) {
            Entry::Vacant(place) => drop(place.insert(Folded { report, writers: [writer].into() })),
            Entry::Occupied(mut known) => {
                known.get_mut().report.absorb(report);
                known.get_mut().writers.insert(writer);
            }
        }
    }

    fn sum(&mut self, part: Summary, writer: &Writer) {
        fn add(total: &mut u64, more: u64) {
            *total = total.saturating_add(more);
        }
        let total = &mut self.summary;
        add(&mut total.suppressed, part.suppressed);
        add(&mut total.dropped, part.dropped);
        add(&mut total.launches, part.launches);
        add(&mut total.repeats, part.repeats);
        // A tool is named only if it ran in every process that was checked.
        if total.tools.is_empty() {
            total.tools = part.tools;
        } else if !part.tools.is_empty() {
            total.tools.retain(|tool| part.tools.contains(tool));
        }
        total.stopped_after = total.stopped_after.max(part.stopped_after);
        total.unchecked.extend(part.unchecked);
        part.unchecked_calls.iter().for_each(|entry| total.note_unchecked_call(&entry.call, &entry.reason));
        for rule in part.suppressions {
            match total.suppressions.iter_mut().find(|known| known.rule == rule.rule) {
                Some(known) => add(&mut known.findings, rule.findings),
                None => total.suppressions.push(rule),
            }
        }
        total.failures.extend(part.failures.iter().map(|failure| format!("{}: {failure}", writer.name())));
        if part.findings > 0 && !self.writers.contains_key(writer) {
            total.failures.push(format!("{}: its summary counts findings that are not in these files", writer.name()));
        }
    }

    /// The merged findings and totals.
    pub fn finish(self) -> Merged {
        let (mut summary, processes) = (self.summary, self.writers.len());
        let unfinished = self.writers.iter().filter(|(_, has_summary)| !**has_summary);
        summary.failures.extend(
            unfinished.map(|(writer, _)| format!("{} left no summary: it was killed, or has not ended", writer.name())),
        );
        summary.unchecked.sort_by(|one, other| (&one.kernel, &one.reason).cmp(&(&other.kernel, &other.reason)));
        summary.unchecked.dedup();
        (summary.findings, summary.warnings) = (self.findings.len() as u64, self.warnings.len() as u64);
        let mut findings: Vec<Folded> = self.findings.into_values().collect();
        let mut warnings: Vec<Folded> = self.warnings.into_values().collect();
        warnings.sort_by_key(|folded| folded.report.sort_key());
        for folded in
            findings.iter_mut().chain(&mut warnings).filter(|folded| processes > 1 || !folded.ranks().is_empty())
        {
            folded.report.hit_by = Some(folded.sentence());
        }
        Merged { findings, warnings, summary, processes }
    }
}
