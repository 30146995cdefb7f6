//! Warnings: reports that leave the exit status alone. They are folded by place, and written after the findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use super::text::counted;
use super::{Frame, Kind, Note, Report, Space};

/// Warnings that print in full; the rest are counted.
const SHOWN: usize = 3;

/// Equal for the warnings that fold into one. Unlike a finding's identity, it has no size.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WarningKey {
    what: (Kind, Space),
    kernel: Option<String>,
    frames: Vec<Frame>,
    failure: Option<(String, String)>,
}

impl Report {
    /// Whether it is a warning, which does not fail a run.
    pub fn is_warning(&self) -> bool {
        self.is_warning
    }

    /// The same report, as a warning.
    #[doc(hidden)]
    pub fn into_warning(self) -> Self {
        Self { is_warning: true, ..self }
    }

    pub(crate) fn warning_key(&self) -> WarningKey {
        let failure = self.call.clone().zip(self.error.clone());
        WarningKey { what: (self.kind, self.space), kernel: self.kernel.clone(), frames: self.frames.clone(), failure }
    }

    /// The size of all the allocations that a leak stands for.
    fn bytes(&self) -> u64 {
        let bytes = self.total_size.unwrap_or(self.size.saturating_mul(self.count));
        if self.kind == Kind::Leak { bytes } else { 0 }
    }

    /// Adds another warning of the same key. The result shows the largest allocation.
    pub(crate) fn absorb(&mut self, other: Self) {
        let (count, bytes) = (self.count.saturating_add(other.count), self.bytes().saturating_add(other.bytes()));
        if other.size > self.size {
            *self = other;
        }
        self.count = count;
        if self.kind == Kind::Leak && bytes != self.size.saturating_mul(count) {
            self.set_total_size(bytes);
        }
    }

    /// Says what a leak's allocations come to, where their sizes differ.
    pub(crate) fn set_total_size(&mut self, bytes: u64) {
        self.total_size = Some(bytes);
        self.set_notes([Note::TotalSize(bytes)]);
    }

    /// Sorts leaks last, and the largest of them first.
    pub(crate) fn sort_key(&self) -> impl Ord + use<> {
        (self.kind == Kind::Leak, Reverse(self.bytes()))
    }
}

/// The warnings of one process.
#[derive(Default)]
pub(crate) struct Warnings(BTreeMap<WarningKey, Report>);

impl Warnings {
    pub fn add(&mut self, report: Report) {
        let key = report.warning_key();
        match self.0.get_mut(&key) {
            Some(known) => known.absorb(report.into_warning()),
            None => drop(self.0.insert(key, report.into_warning())),
        }
    }

    /// Takes back as many as `report` counts.
    pub fn withdraw(&mut self, report: &Report) {
        let key = report.warning_key();
        match self.0.get_mut(&key).filter(|known| known.count > report.count) {
            Some(known) => known.count -= report.count,
            None => drop(self.0.remove(&key)),
        }
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn sorted(&self) -> Vec<Report> {
        let mut all: Vec<Report> = self.0.values().cloned().collect();
        all.sort_by_key(Report::sort_key);
        all
    }
}

/// Sorted warnings as text: the first few, then a line that counts the rest.
pub struct WarningList<'a>(pub &'a [Report]);

impl Display for WarningList<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.len().min(SHOWN));
        for warning in shown {
            warning.fmt(f)?;
            writeln!(f)?;
        }
        if !rest.is_empty() {
            write!(f, "ptxsan: and {}", counted(rest.len() as u64, "more warning"))?;
            if let bytes @ 1.. = rest.iter().map(Report::bytes).fold(0, u64::saturating_add) {
                write!(f, ", with leaks of {} in all", counted(bytes, "byte"))?;
            }
            writeln!(f, "; the file of --report has each")?;
        }
        Ok(())
    }
}
