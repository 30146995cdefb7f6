//! `ptxsan report`: the JSON Lines of many processes, merged and written for a person or for a CI system.

mod junit;
mod sarif;

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, IsTerminal};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use ptxsan_host_rt::{Merge, Merged, WarningList, stderr_wants_color};

use super::{TROUBLE, files};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// As `ptxsan run` prints them
    Text,
    /// SARIF 2.1.0, for code scanning
    Sarif,
    /// JUnit XML, with a failed test for each finding
    Junit,
}

#[derive(clap::Args)]
pub struct Report {
    /// Files that --report wrote
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// How to write the findings
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    format: Format,
    /// Write to this file, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Exit status when there are findings
    #[arg(long, value_name = "N", default_value_t = 1)]
    error_exitcode: u8,
}

impl Report {
    pub fn run(self) -> Result<u8> {
        let (mut merge, mut read) = (Merge::default(), HashSet::new());
        // Two globs may well name one file.
        for path in self.files.iter().filter(|path| read.insert(path.canonicalize().unwrap_or(path.into()))) {
            self.output.iter().try_for_each(|output| files::keep_apart(output, path))?;
            let name = path.display().to_string();
            let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
            merge.read(&name, BufReader::new(file)).map_err(|why| anyhow!("{name}: {why}"))?;
        }
        let merged = merge.finish();
        let color = self.output.is_none() && std::io::stdout().is_terminal() && stderr_wants_color();
        let document = match self.format {
            Format::Text => text(&merged, color),
            Format::Sarif => format!("{:#}\n", sarif::log(&merged)),
            Format::Junit => junit::document(&merged)?,
        };
        match &self.output {
            Some(path) => files::write(path, document)?,
            None => files::print(document)?,
        }
        let summary = &merged.summary;
        let found = (summary.findings > 0 || summary.dropped > 0).then_some(self.error_exitcode);
        Ok(found.filter(|&status| status != 0).unwrap_or(if summary.failures.is_empty() { 0 } else { TROUBLE }))
    }
}

fn text(merged: &Merged, color: bool) -> String {
    let line = |what: &dyn std::fmt::Display| if color { format!("{what:#}\n") } else { format!("{what}\n") };
    let findings: String = merged.findings.iter().map(|finding| line(&finding.report)).collect();
    let warnings: Vec<_> = merged.warnings.iter().map(|warning| warning.report.clone()).collect();
    let warnings = if color { format!("{:#}", WarningList(&warnings)) } else { WarningList(&warnings).to_string() };
    format!("{findings}{warnings}{}ptxsan: {}\n", line(&merged.summary), merged.totals())
}
