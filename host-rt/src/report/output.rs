//! Where findings go: text for people, JSON Lines and compute-sanitizer's XML for tools.
//!
//! Each record is one unbuffered write, so a crash loses nothing and processes can share a file opened for appending.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

use super::compute_sanitizer::{Record, headline};
use super::{Process, Summary, status_line, suppression_for};
use crate::finding::{Report, WarningList, stderr_wants_color};

/// Raised when a field of the JSON Lines changes its meaning.
pub(super) const SCHEMA: u32 = 1;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Line<'a> {
    Finding(&'a Report),
    Warning(&'a Report),
    Summary {
        schema: u32,
        #[serde(flatten)]
        summary: &'a Summary,
    },
}

#[derive(Serialize)]
struct LineWithProcess<'a> {
    #[serde(flatten)]
    line: &'a Line<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<&'a Process>,
}

/// The destinations of a run's findings and summary. The default writes nothing.
#[derive(Default)]
pub struct Output {
    /// Takes the text.
    pub text: Option<Box<dyn Write + Send>>,
    /// Whether the text has terminal colours.
    pub color: bool,
    /// Takes the JSON Lines.
    pub json: Option<Box<dyn Write + Send>>,
    /// Takes an XML record for each finding and warning.
    pub xml: Option<Box<dyn Write + Send>>,
    /// If given, each finding's text follows a line with this and compute-sanitizer's words for it.
    pub prefix: Option<String>,
    /// The process that each JSON line names.
    pub process: Option<Process>,
    /// How many more findings print as text, if that is limited. JSON Lines has no limit.
    pub print_limit: Option<u64>,
    /// Whether each finding is followed by the suppression that would hide it.
    pub gen_suppressions: bool,
}

impl Output {
    /// Text on standard error.
    pub fn stderr() -> Self {
        Self { text: Some(Box::new(io::stderr())), color: stderr_wants_color(), ..Self::default() }
    }

    /// Writes one finding. Only the JSON Lines can fail it: a closed terminal must not lose the report file.
    pub fn finding(&mut self, report: &Report) -> io::Result<()> {
        if self.print_limit != Some(0) {
            self.print_limit = self.print_limit.map(|left| left - 1);
            if let Some(line) = self.prefix.as_ref().map(|prefix| format!("{prefix} {}", headline(report))) {
                self.say(line);
            }
            self.say(report);
            if self.gen_suppressions {
                self.say(format_args!("# to suppress the error above:\n{}\n", suppression_for(report)));
            }
        }
        self.record(&Line::Finding(report))
    }

    /// Writes a process's warnings, which are sorted. Each prints in full if its suppression is to follow it.
    pub fn warnings(&mut self, warnings: &[Report]) -> io::Result<()> {
        if self.gen_suppressions {
            for warning in warnings {
                self.say(warning);
                self.say(format_args!("# to suppress the warning above:\n{}\n", suppression_for(warning)));
            }
        } else if !warnings.is_empty() {
            self.write_text(WarningList(warnings), "");
        }
        warnings.iter().try_for_each(|warning| self.record(&Line::Warning(warning)))
    }

    /// Writes the summary that ends a process's output.
    pub fn summary(&mut self, summary: &Summary) -> io::Result<()> {
        status_line::end();
        self.say(summary);
        self.record_summary(summary)
    }

    /// Writes a summary in JSON Lines alone.
    pub fn record_summary(&mut self, summary: &Summary) -> io::Result<()> {
        self.record(&Line::Summary { schema: SCHEMA, summary })
    }

    /// Writes nothing from now on.
    pub(super) fn silence(&mut self) {
        (self.text, self.json, self.xml) = (None, None, None);
    }

    /// Writes a line of text.
    pub fn say(&mut self, what: impl Display) {
        self.write_text(what, "\n");
    }

    fn write_text(&mut self, what: impl Display, end: &str) {
        if let Some(text) = &mut self.text {
            let line = if self.color { format!("{what:#}{end}") } else { format!("{what}{end}") };
            // A log on a full disk must not take the findings with it.
            let write = || text.write_all(line.as_bytes()).or_else(|_| io::stderr().write_all(line.as_bytes()));
            let _ = status_line::hidden(write);
        }
    }

    fn record(&mut self, line: &Line) -> io::Result<()> {
        if let (Some(xml), Line::Finding(report) | Line::Warning(report)) = (&mut self.xml, line) {
            xml.write_all(Record::of(report).to_xml().as_bytes())?;
        }
        let Some(json) = &mut self.json else { return Ok(()) };
        json.write_all(
            (serde_json::to_string(&LineWithProcess { line, process: self.process.as_ref() })? + "\n").as_bytes(),
        )
    }
}
