//! Internal to ptxsan: allocations, shadow memory, launches and reports.
//!
//! A process has one [`Runtime`], since with unified addressing any context may use or free another's memory, and a
//! [`Sanitizer`] for each context. The library and the interposer both drive these two. Our own device traffic goes
//! through a [`Context`]: a private non-blocking stream, in relaxed capture mode.
//!
//! # Layers
//!
//! The modules are declared below from the lowest layer to the highest. A module imports only from those before it,
//! and by their own paths. `tests/layers.rs` checks that.
//!
//! # Lock order
//!
//! A thread that holds one of these locks takes only those after it:
//!
//! 1. a module's list of variables; or the declared permissions, then the pools' wait for the device;
//! 2. a context's state or stack limit, or a kernel's prover;
//! 3. the table of allocations;
//! 4. the quarantine's queue, or its list of reserved addresses; then its guard pages;
//! 5. one allocation's lifetime; then the deferred verdicts;
//! 6. the vector clocks;
//! 7. the reporter; then the status line.
//!
//! Nothing is locked while one of the remaining locks is held. Those from 3 on are never held during a wait for the
//! program's work.

// Findings, errors and settings, as data.
mod names;

mod tool;

mod finding;

mod error;

mod settings;

mod stack;

// Where findings go.
mod report;

// The driver, and what is loaded in it.
pub mod cache;

mod devices;

mod context;

mod refusal;

mod ring;

mod span;

mod module;

// What the process has once.
mod order;

mod memory;

mod descriptors;

mod decode;

mod observation;

mod races;

mod runtime;

// What drives it.
mod graph;

mod sanitizer;

pub use context::{Context, Entered};
pub use descriptors::Descriptors;
pub use devices::{device_attribute, device_name, device_sm, devices, find_gpu};
pub use error::{DriverCall, Error, Result, driver_code};
pub use finding::*;
pub use graph::{Graph, GraphReader, Parameters};
pub use memory::{
    Allocations, Declaration, Extent, FreeWith, Freed, Heap, Hold, HostChecks, Memory, Operations, Owner, Permissions,
    Pools, Quarantine, QueuedCopies, Scope,
};
pub use module::{Kernel, Launch, LoadEntry, Module, Residency, instrument, instrument_for, is_library_algorithm};
pub use names::Name;
pub use observation::{Observation, Observing};
pub use order::{HostFunction, PoolUsage, Stream, StreamOrder, Timestamp};
pub use ptxsan_abi::control::LINK_SYMBOL;
pub use ptxsan_abi::descriptors::Description;
/// The types in which this crate speaks of a device.
pub use ptxsan_driver as driver;
pub use ptxsan_instrument::{
    Instrumented, Origins, Param, Part, Preference, SiteTable, Source, Split, entry_module, trimmed,
};
pub use races::RaceDetector;
pub use refusal::RefusedLaunch;
pub use report::*;
pub use runtime::Runtime;
pub use sanitizer::{Drained, Sanitizer};
pub use settings::{Checks, LeakCheck, Settings};
pub use span::{Need, Span};
pub use stack::{Stack, library_at};
pub use tool::Tool;
