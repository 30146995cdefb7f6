//! Follows unwritten values through work that a library does on the host in place of a kernel.
//!
//! It copies its operands to the host, computes, and copies its results back, all in one stream. Unwritten memory reads as
//! NaN, and so does what kernels compute from it. So where an operand had an undefined byte, the results that are NaN are
//! undefined. That leaves out the default NaN, which is what a program asks for by name, and what `0 / 0` gives.

use ptxsan_driver::Staging;
use ptxsan_executor::AddressSpace;
use ptxsan_executor::tracker::{Origin, Shadow, UNWRITTEN_WORD};
use rustc_hash::FxHashMap;

use super::Definedness;
use super::page::PAGE;
use super::table::split;
use crate::Transfer;

/// By stream, the origin of an undefined byte among the latest operands, and whether results have followed them.
#[derive(Default)]
pub struct StagedReads(FxHashMap<u64, (Origin, bool)>);

/// Whether an element is undefined, and if so, whether it is more than unwritten memory that was moved.
fn classify(staging: Staging, bytes: &[u8]) -> Option<bool> {
    let bits = bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
    let pattern = u64::from(UNWRITTEN_WORD) * (1 << 32 | 1);
    let is_pattern = [pattern, pattern >> 16].iter().any(|it| (it ^ bits) << (64 - 8 * bytes.len()) == 0);
    let is_nan = staging.float().is_some_and(|(size, fraction)| {
        let (magnitude, infinity) =
            (bits & u64::MAX >> (65 - 8 * size), u64::MAX >> (65 - 8 * size) >> fraction << fraction);
        // Rounding to `bf16` makes any NaN the default one.
        magnitude > infinity && (magnitude != infinity | 1 << (fraction - 1) || (fraction == 7 && staging.computes()))
    });
    (is_pattern || is_nan).then_some(!is_pattern)
}

impl Definedness {
    /// `read` is the origin of an undefined byte that the copy has read.
    pub(super) fn stage(
        &self,
        stream: u64,
        (transfer, staging): (&impl Transfer, Staging),
        read: Option<Origin>,
        memory: &AddressSpace,
    ) {
        let StagedReads(streams) = &mut *self.staged.lock();
        if transfer.source(0).is_some() {
            let earlier = streams.remove(&stream).filter(|&(_, is_over)| !is_over).map(|(origin, _)| origin);
            let origin = [earlier, read]
                .into_iter()
                .flatten()
                .reduce(|a, b| if b.is_computed() && !a.is_computed() { b } else { a });
            return streams.extend(origin.map(|origin| (stream, (origin, false))));
        }
        let Some((origin, is_over)) = streams.get_mut(&stream) else { return };
        *is_over = true;
        let ((width, rows), size) = (transfer.shape(), staging.float().map_or(4, |(size, _)| size) as usize);
        let rows = (0..rows).filter_map(|row| transfer.destination(row));
        for bytes in rows.flat_map(|start| split(start.next_multiple_of(size as u64)..start + width, PAGE as u64)) {
            let held = &mut [0; PAGE][..(bytes.end - bytes.start) as usize];
            memory.read(bytes.start, held);
            for (start, element) in (bytes.start..).step_by(size).zip(held.chunks_exact(size)) {
                let Some(has_changed) = classify(staging, element) else { continue };
                let computes = staging.computes() || (has_changed && origin.is_computed());
                let origin = Origin::new(origin.number()).computed_if(computes);
                self.table.store_run(start..start + size as u64, Shadow { bits: 0xff, origin });
            }
        }
    }
}
