//! What happens to a finding once it is made: suppression, deduplication, output, the summary, and the merging of
//! several processes' JSON Lines. [`Reporter`] is the way in.

mod compute_sanitizer;
mod default_suppressions;
mod gap;
mod merge;
mod output;
mod process;
mod reporter;
mod source_lines;
pub(crate) mod status_line;
mod stopped;
mod summary;
mod suppressions;

pub use compute_sanitizer::xml_document;
use default_suppressions::default_suppression;
pub(crate) use gap::Gap;
pub use merge::{Folded, Merge, Merged};
pub use output::Output;
pub use process::Process;
pub use reporter::{Listener, Reporter};
pub(crate) use source_lines::SourceLines;
pub(crate) use stopped::{describe_deadlock, describe_fault};
pub use summary::{RuleUse, Stats, Summary, Unchecked, UncheckedCall};
pub use suppressions::{Suppressions, glob_matches, suppression_for};
