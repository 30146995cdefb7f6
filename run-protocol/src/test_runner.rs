//! How a test runner inside a run, such as the pytest plugin, takes the verdicts over.
//!
//! The runner names a file in [`FINDINGS_VARIABLE`] before it uses CUDA. It and its children then recover from faults,
//! look for no leaks, and append a JSON line to that file for each thing that should fail a test. For each finding that
//! the runner has charged to a test, it appends a byte to [`CHARGED_FILE`] in the run's folder. When it ends in
//! good order, it makes a file with the same name and the extension [`ENDED`].

use std::fs::File;
use std::io::{self, Write};

use ptxsan_host_rt::{LeakCheck, Reporter};

use crate::appender::Appender;
use crate::{Account, Plan};

/// The environment variable by which a test runner asks for findings.
pub const FINDINGS_VARIABLE: &str = "PTXSAN_TEST_FINDINGS";
const CHARGED_FILE: &str = "charged";
/// How the names of the runners' files begin.
const PREFIX: &str = "tests-";
const ENDED: &str = "ended";

impl Plan {
    pub(crate) fn for_test_runner(mut self) -> Self {
        self.test_findings = std::env::var_os(FINDINGS_VARIABLE).map(Into::into);
        if self.test_findings.is_some() {
            (self.settings.recover, self.leak_check) = (true, LeakCheck::No);
        }
        self
    }

    /// Has `reporter` tell the test runner, if there is one.
    pub(crate) fn tell_test_runner(&self, reporter: &Reporter) -> io::Result<()> {
        let Some(path) = &self.test_findings else { return Ok(()) };
        let mut file = Appender::new(path, File::options().append(true).create(true).open(path)?, |_| Ok(()))?;
        reporter.listen(Box::new(move |text, is_finding| {
            // What does not reach the runner is not charged, and so still fails the run.
            let _ =
                file.write_all(format!("{}\n", serde_json::json!({"text": text, "finding": is_finding})).as_bytes());
        }));
        Ok(())
    }

    /// The texts of the findings of each runner that was cut short, or `None` if none was. A runner captures standard
    /// error and reports at its end, so nobody has seen those findings, nor its processes' summaries.
    pub fn unreported_by_test_runners(&self) -> io::Result<Option<Vec<String>>> {
        let mut texts: Option<Vec<String>> = None;
        for entry in self.folder.read_dir()? {
            let entry = entry?;
            let is_runner = entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes());
            if is_runner && !entry.path().with_extension(ENDED).exists() {
                let bytes = std::fs::read(entry.path())?;
                let rows = serde_json::Deserializer::from_slice(&bytes).into_iter::<serde_json::Value>();
                let findings = rows.map_while(Result::ok).filter(|row| row["finding"] == true);
                texts.get_or_insert_default().extend(findings.filter_map(|row| row["text"].as_str().map(Into::into)));
            }
        }
        Ok(texts)
    }

    /// Takes the findings out of the accounts if all were charged to tests. Call it for a program that has succeeded
    /// none the less, whose tests were then expected to fail.
    pub fn excuse_charged(&self, accounts: &mut [Account]) {
        let charged = self.folder.join(CHARGED_FILE).metadata().map_or(0, |file| file.len());
        if accounts.iter().map(|account| account.summary.findings).sum::<u64>() == charged {
            accounts.iter_mut().filter(|account| account.finished).for_each(|account| account.summary.findings = 0);
        }
    }
}
