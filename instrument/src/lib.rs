//! Internal to ptxsan: PTX in, checked PTX and its site table out. No device, no I/O.

mod analysis;
mod call_graph;
mod catalog;
mod embed;
mod emit;
mod flags;
mod heap;
mod locate;
mod module;
mod original;
mod origins;
mod plan;
mod prepare;
mod proof;
mod runtime;
mod rust;
mod source;
mod specialization;
mod split;
mod table;
mod touches;
mod workers;

use ptxsan_abi::ring::Fault;
use ptxsan_ptx::{Module, ParseError};
use serde::{Deserialize, Serialize};

pub use flags::{Flags, Spin};
pub use locate::locate;
pub use module::FOR_ANY_GRID;
pub use origins::Origins;
pub use proof::{Proof, ProvedEntry, Prover, Shape, Witness};
/// What there is to instrument.
pub use ptxsan_ptx::container::{Preference, Source};
pub use ptxsan_ptx::trimmed;
pub use rust::TRAP;
pub use specialization::{RootArgument, SpecializedEntry};
pub use split::{IMPORTS_SYMBOL, Imports, Part, Split, entry_module};
pub use table::{
    ADDRESSES_SYMBOL, DirectEntry, Frame, Kernel, Param, SiteTable, Stack, StackGrowth, Symbol, SymbolKind,
    TABLE_SYMBOL,
};
pub use touches::Touch;

/// How accesses are checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Checks {
    /// An inline compare against the bounds of the address's root, and a call only when that fails.
    #[default]
    Inline,
    /// A call for every access.
    Calls,
    /// Not at all. The code stays as it is, with no table and no link in it, unless it calls `__asan_*` itself.
    None,
}

/// Whether the user has suppressed this fault in this frame's function or file, and so in all that it calls.
///
/// A suppressed access runs as it did, and never aborts. It is still reported, in the ring's slots for suppressed
/// faults, so that the host can count what each rule hid.
pub type Suppressor<'a> = &'a dyn Fn(&Frame<'_>, Fault) -> bool;

/// What to make of a module.
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// How to check.
    pub checks: Checks,
    /// Whether a thread goes on after a fault. A module's own `__asan_*` calls overrule this.
    pub recover: bool,
    /// What not to report.
    pub suppressor: Option<Suppressor<'a>>,
    /// Whether a kernel, by its symbol, will be launched. If any will, the others are left out of the module.
    pub is_launched: Option<&'a dyn Fn(&str) -> bool>,
    /// Whether to add [specialized entries](SpecializedEntry). They pay only where each entry is compiled on demand.
    pub specializes: bool,
}

/// A checked module.
#[derive(Clone, Debug)]
pub struct Instrumented {
    /// Self-contained PTX.
    pub ptx: String,
    /// What is in it.
    pub table: SiteTable,
    /// Whether it has a [`LINK_SYMBOL`](ptxsan_abi::control::LINK_SYMBOL) and a [`TABLE_SYMBOL`] to attach by.
    pub has_runtime: bool,
    /// Where the instructions of `ptx` stood in the input.
    pub origins: Origins,
}

/// Why a module could not be instrumented, or its table not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text is not PTX.
    #[error(transparent)]
    Parse(#[from] ParseError),
    /// The text is PTX, but not what ptxsan can work on.
    #[error("line {line}: {cause}")]
    Unsupported {
        /// The line of the PTX.
        line: u32,
        /// What is wrong there.
        cause: String,
    },
    /// The table comes from a release with another ABI.
    #[error(
        "the module was instrumented for ABI version {0}, which this ptxsan does not serve; pass its PTX through this \
         release's `ptxsan instrument`"
    )]
    OtherAbi(u32),
    /// The module comes from a release with another ABI, and cannot be instrumented again.
    #[error(
        "the module was instrumented for ABI version {abi}, which this ptxsan does not serve, and its copy of the \
         original PTX {problem}; instrument the original again"
    )]
    NoOriginal {
        /// The version that its table names.
        abi: u32,
        /// Such as "is missing".
        problem: String,
    },
    /// The module's table was changed.
    #[error("the module's site table is damaged ({0}); instrument the original PTX again")]
    DamagedTable(String),
}

/// Adds checks to PTX text.
///
/// Text that already has them keeps its own options, and comes back as it is. If it is of another ABI, the original
/// that it carries is instrumented instead.
pub fn instrument(ptx: &str, options: &Options<'_>) -> Result<Instrumented, Error> {
    instrument_module(ptxsan_ptx::parse(ptx)?, options)
}

/// [`instrument`], for a module that is already parsed.
pub fn instrument_module(module: Module, options: &Options<'_>) -> Result<Instrumented, Error> {
    let again = |original, _: &str, options: Options<'_>| module::instrument(original, options);
    match embed::read(&module) {
        None => module::instrument(module, *options),
        Some(table) => reopen(module, table, again),
    }
}

/// [`instrument`], for PTX that the user keeps: the result carries its original, so that every release can open it.
pub fn instrument_for_storage(ptx: &str, options: &Options<'_>) -> Result<Instrumented, Error> {
    let module = ptxsan_ptx::parse(ptx)?;
    match embed::read(&module) {
        None => original::instrument_and_attach(module, ptx, *options),
        Some(table) => reopen(module, table, original::instrument_and_attach),
    }
}

fn reopen(
    stored: Module,
    table: Result<SiteTable, Error>,
    instrument: impl FnOnce(Module, &str, Options<'_>) -> Result<Instrumented, Error>,
) -> Result<Instrumented, Error> {
    match table {
        Err(Error::OtherAbi(abi)) => original::instrument_again(&stored, abi, instrument),
        table => Ok(module::unchanged(stored, table?, true)),
    }
}
