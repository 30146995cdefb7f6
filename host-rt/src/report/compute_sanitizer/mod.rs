//! Findings as compute-sanitizer writes them: the records of its XML files, and its first line of each report.

mod describe;
mod headline;
mod matching;
mod pattern;
mod record;

pub(super) use headline::headline;
pub(super) use record::Record;
pub use record::xml_document;
