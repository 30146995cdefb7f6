//! The one list of the kinds of finding. Text, JSON Lines, SARIF and suppression files all take them from here.

use std::fmt;

use ptxsan_abi::ring::Fault;
use serde::{Deserialize, Serialize};

use super::Report;
use super::conflict::{barrier_headline, race_headline};
use super::text::{access_headline, call_headline, leak_headline, panic_headline};
use super::uninitialized::{uninitialized_headline, unused_headline};
use crate::tool::Tool;

/// What a finding is about. It decides which fields of a [`Report`] have a meaning, and which lines are printed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Subject {
    /// A load, store, copy or memset: it has an access, an address and perhaps an object.
    Access,
    /// A free: it has an address and perhaps an object, but no access.
    Free,
    /// An allocation as a whole: its frames are where it was made, and its count is of allocations.
    Allocation,
    /// A place in a kernel, with no memory involved.
    Kernel,
    /// A call to CUDA, with no memory involved: its count is of calls.
    Call,
    /// Two accesses: the report's own is the later, and the earlier is its `other`.
    Race,
    /// A barrier or a warp-wide operation, and perhaps as its `other` one that it conflicts with.
    Barrier,
    /// A use of a value, and as its `other` the load or the shuffle that brought it in.
    Value,
}

/// What differs from one kind to another.
#[derive(Clone, Copy)]
pub(crate) struct Properties {
    pub tool: Tool,
    pub subject: Subject,
    /// Writes the first line of the report.
    pub headline: fn(&Report) -> String,
    /// Whether it ends the program, or with `--recover` fails the call. Otherwise it only fails the run at its end.
    pub stops_program: bool,
    /// Whether the object's free is part of the story when a kernel reports it. Otherwise the free came later.
    pub shows_free: bool,
}

/// The properties of a bad memory access. Each kind below says how it differs.
const BAD_ACCESS: Properties = Properties {
    tool: Tool::Memcheck,
    subject: Subject::Access,
    headline: access_headline,
    stops_program: true,
    shows_free: false,
};

macro_rules! kinds {
    ($($(#[doc = $doc:literal])+ $variant:ident = $word:literal { $($field:ident: $value:expr),* })*) => {
        /// What went wrong.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[doc = $doc])+ #[serde(rename = $word)] $variant,)*
        }

        impl Kind {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in JSON Lines, SARIF and suppression files.
            pub(crate) fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)* }
            }

            /// Its documentation, which SARIF shows as the rule's.
            #[doc(hidden)]
            pub fn description(self) -> &'static str {
                match self { $(Self::$variant => concat!($($doc),+).trim_start(),)* }
            }

            pub(crate) fn properties(self) -> Properties {
                match self { $(Self::$variant => Properties { $($field: $value,)* ..BAD_ACCESS },)* }
            }
        }
    };
}

// Findings at one line print in this order.
kinds! {
    /// An access before the start or past the end of an object.
    OutOfBounds = "out-of-bounds" {}
    /// An access to an allocation that was freed.
    UseAfterFree = "use-after-free" { shows_free: true }
    /// An address that is not a multiple of the access's size.
    Misaligned = "misaligned" {}
    /// An access at or near address 0.
    NullPointer = "null-pointer" {}
    /// An access to memory that the device may not touch, such as pageable host memory.
    WildPointer = "wild-pointer" {}
    /// A second free of one allocation.
    DoubleFree = "double-free" { subject: Subject::Free }
    /// A free of something that is not the start of an allocation, or with the wrong function.
    InvalidFree = "invalid-free" { subject: Subject::Free }
    /// An allocation that was never freed.
    Leak = "leak" { subject: Subject::Allocation, headline: leak_headline, stops_program: false }
    /// A host call given device memory where it needs host memory, or the reverse.
    WrongPointerKind = "wrong-pointer-kind" {}
    /// A use of a stream-ordered allocation that is not ordered after the allocation, or races with its free.
    StreamOrder = "stream-order" { shows_free: true }
    /// A panic in a kernel written in Rust, or a `trap` in any kernel.
    Panic = "panic" { subject: Subject::Kernel, headline: panic_headline }
    /// A call to CUDA that failed.
    ApiError = "api-error" { subject: Subject::Call, headline: call_headline, stops_program: false }
    /// Two accesses to the same bytes, of which one writes, and which nothing orders.
    DataRace = "data-race" { tool: Tool::Racecheck, subject: Subject::Race, headline: race_headline, stops_program: false }
    /// A barrier or a warp-wide operation that threads do not agree on, or that can never complete.
    BarrierMisuse = "barrier-misuse" {
        tool: Tool::Synccheck, subject: Subject::Barrier, headline: barrier_headline, stops_program: false
    }
    /// A use of a value that came from memory which nothing had written.
    UninitializedRead = "uninitialized-read" {
        tool: Tool::Initcheck, subject: Subject::Value, headline: uninitialized_headline, stops_program: false
    }
    /// An allocation of which some bytes were never written, if `--track-unused-memory` asks for that.
    UnusedMemory = "unused-memory" {
        tool: Tool::Initcheck, subject: Subject::Allocation, headline: unused_headline, stops_program: false
    }
}

impl Kind {
    /// The tool that looks for it.
    #[doc(hidden)]
    pub fn tool(self) -> Tool {
        self.properties().tool
    }

    pub(crate) fn subject(self) -> Subject {
        self.properties().subject
    }

    /// The kind of a fault that the device runtime reports.
    pub(crate) fn of_fault(fault: Fault) -> Self {
        match fault {
            Fault::OutOfBounds => Self::OutOfBounds,
            Fault::UseAfterFree => Self::UseAfterFree,
            Fault::Misaligned => Self::Misaligned,
            Fault::NullPointer => Self::NullPointer,
            Fault::WildPointer => Self::WildPointer,
            Fault::DoubleFree => Self::DoubleFree,
            Fault::InvalidFree => Self::InvalidFree,
            Fault::Panic => Self::Panic,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.word())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_row_for_each_kind_and_no_other() {
        let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reports.md")).unwrap();
        let rows = manual.lines().skip_while(|line| *line != "| kind | meaning |").skip(2);
        let listed = rows.map_while(|row| row.split('`').nth(1));
        assert_eq!(Vec::from_iter(listed), Vec::from_iter(Kind::ALL.iter().map(|kind| kind.word())));
    }
}
