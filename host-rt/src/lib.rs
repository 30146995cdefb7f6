//! Internal to ptxsan: allocations, shadow memory, launches and reports.
//!
//! A process has one [`Reporter`] and one [`Heap`], since with unified addressing any context may use or free
//! another's memory, and a [`Sanitizer`] for each context. The library and the interposer both drive these three.
//!
//! Our own device traffic goes through a [`Context`]: a private non-blocking stream, in relaxed capture mode.

pub mod cache;
mod context;
mod device_heap;
mod devices;
mod entries;
mod error;
mod findings;
mod heap;
mod in_flight;
mod launch;
mod long_runs;
mod module;
mod names;
mod order;
mod overdue;
mod refusal;
mod report;
mod ring;
mod sanitizer;
mod settings;
mod shadow;
mod stack;
mod stack_limit;
mod status_line;
mod tool;
mod uses;
mod variables;

pub use context::{Context, Entered};
pub use devices::{device_attribute, device_name, device_sm, devices, find_gpu};
pub use error::{DriverCall, Error, Result, driver_code};
pub use heap::{Declaration, Extent, FreeWith, Freed, Heap, Hold, Memory, Need, Owner};
pub use launch::Launch;
pub use module::{Kernel, Module, instrument, instrument_for};
pub use names::Name;
pub use order::{Graph, GraphReader, HostFunction, Order, Parameters, Point, PoolUsage, Span, Stream};
/// The types in which this crate speaks of a device.
pub use ptxsan_driver as driver;
pub use ptxsan_instrument::{Extractor, Origins, Param, Preference, SiteTable, Source, trimmed};
pub use refusal::RefusedLaunch;
pub use report::*;
pub use sanitizer::{Drained, Sanitizer};
pub use settings::{Checks, LeakCheck, Settings};
pub use stack::{Stack, library_at};
pub use tool::Tool;
pub use uses::{Use, Uses};
