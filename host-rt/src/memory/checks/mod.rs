//! The memory checks that run on the host: of the ranges that calls are given, of frees, and for leaks.

mod frees;
mod leaks;
mod ranges;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ptxsan_driver::{CUdevice_attribute, CUpointer_attribute, CUresult, Driver};

pub use frees::{FreeWith, Freed};

use super::Allocations;
use crate::context::Context;
use crate::error::Result;
use crate::finding::{Access, Kind, Note, Report};
use crate::report::Reporter;
use crate::stack::Stack;

/// Holds the program's calls against what is allocated, and reports those that are wrong.
pub struct HostChecks {
    allocations: Arc<Allocations>,
    /// Asked about addresses that we have no record of.
    driver: Arc<Driver>,
    reporter: Arc<Reporter>,
    /// Whether any context's device can reach pageable host memory.
    has_pageable_access: AtomicBool,
}

impl HostChecks {
    pub(crate) fn new(allocations: Arc<Allocations>, driver: Arc<Driver>, reporter: Arc<Reporter>) -> Self {
        Self { allocations, driver, reporter, has_pageable_access: false.into() }
    }

    pub(crate) fn add_context(&self, context: &Context) -> Result<()> {
        let has_access = context.enter()?.attribute(CUdevice_attribute::PAGEABLE_MEMORY_ACCESS)? != 0;
        self.has_pageable_access.fetch_or(has_access, Ordering::Relaxed);
        Ok(())
    }

    /// Reports that the host's own code has touched freed pinned or managed memory.
    pub(crate) fn report_host_access(&self, address: u64, access: Access, stack: &Stack) -> Result<()> {
        let Some(freed) = self.allocations.lock().at(address).cloned() else { return Ok(()) };
        let report = Report {
            frames: stack.frames(),
            object: Some(freed.object(address)),
            ..Report::new(Kind::UseAfterFree, freed.extent.space(), access, address, 0)
        };
        self.reporter.reject_call(report.with_notes([Note::HostAccess]))
    }

    /// Whether `address` is the driver's, though we have no record of it.
    fn driver_knows(&self, address: u64) -> bool {
        let mut memory_type = 0u32;
        let attribute = CUpointer_attribute::MEMORY_TYPE;
        // SAFETY: this attribute is an unsigned int.
        let status = unsafe { self.driver.cuPointerGetAttribute((&raw mut memory_type).cast(), attribute, address) };
        // Any other failure, such as a ruined context, proves nothing against the address.
        status != CUresult::INVALID_VALUE
    }
}

/// Whether the process can read `address` as ordinary memory. A driver's reserved ranges are mapped without access.
pub(crate) fn is_host_memory(address: u64) -> bool {
    let holds = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        Some(range.contains(&address) && rest.starts_with('r') && !rest.contains("/dev/nvidia"))
    };
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    String::from_utf8_lossy(&maps).lines().any(|line| holds(line) == Some(true))
}
