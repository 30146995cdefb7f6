//! The words for uninitialized values and unused memory.

use std::fmt::{self, Formatter};

use ptxsan_driver::UnwrittenUse;

use super::conflict::Side;
use super::text::{counted, grouped, thread_name};
use super::{Access, Report};

pub(super) fn uninitialized_headline(report: &Report) -> String {
    match &report.other {
        _ if report.is_warning && report.kernel.is_some() => "uninitialized result left in managed memory".into(),
        _ if report.is_warning => format!("copy of uninitialized {} memory to the host", report.space),
        Some(other) if other.access == Access::None => "use of an uninitialized value from a shuffle".into(),
        _ => format!("use of an uninitialized value from {} memory", report.space),
    }
}

pub(super) fn unused_headline(Report { size, object, .. }: &Report) -> String {
    format!(
        "{} of {} never written",
        grouped(*size),
        counted(object.as_ref().map_or(*size, |it| it.size), "allocated byte")
    )
}

pub(super) fn describe_use(how: UnwrittenUse, f: &mut Formatter) -> fmt::Result {
    f.write_str(match how {
        UnwrittenUse::Condition => "the value decides a branch",
        UnwrittenUse::Address => "the value goes into an address",
        UnwrittenUse::Barrier => "a barrier or a member mask depends on the value",
        UnwrittenUse::Output => "the value is printed",
        UnwrittenUse::Operand => "the value decides what the instruction does",
        UnwrittenUse::CopiedToHost => "a result that was computed from the value is copied to the host",
        UnwrittenUse::LeftForHost => "a result that was computed from the value is left in memory that the host reads",
        UnwrittenUse::LeftAmongResults => {
            "a result that was computed from the value is left where the host may read it"
        }
        UnwrittenUse::CopiedAsIs(bytes) => {
            return write!(f, "nothing has written {} of the copy; such memory reads as NaN", counted(bytes, "byte"));
        }
    })
}

impl Report {
    /// The use, and then what brought the value in, unless one copy is both.
    pub(super) fn sides_of_value(&self) -> Vec<Side<'_>> {
        let label = match self.block.zip(self.thread) {
            Some((block, thread)) => format!("used by {}", thread_name(block, thread)),
            None => format!("copied to the host, among {}", counted(self.size, "byte")),
        };
        let other = self.other.iter().filter(|it| it.kernel.is_some() || it.frames != self.frames).map(|it| {
            let label = match (it.block.zip(it.thread), it.access) {
                (Some((block, thread)), Access::None) => {
                    format!("taken from a lane outside the mask by {}", thread_name(block, thread))
                }
                (Some((block, thread)), _) => format!("loaded uninitialized by {}", thread_name(block, thread)),
                (None, _) => format!("read uninitialized by a copy of {}", counted(it.size, "byte")),
            };
            Side { frame: it.location(), label }
        });
        [Side { frame: self.location(), label }].into_iter().chain(other).collect()
    }
}
