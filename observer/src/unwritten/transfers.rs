//! Copies and fills. Within the device they carry shadows along; a copy to the host is where a result is judged.

use std::ops::Range;

use parking_lot::Mutex;
use ptxsan_driver::{Bytes, Effect, OBSERVE_UNWRITTEN, Operation, Staging, Unwritten, UnwrittenUse};
use ptxsan_executor::AddressSpace;
use ptxsan_executor::tracker::{Origin, Shadow};

use super::Definedness;
use super::origins::Load;
use crate::{Findings, Transfer, Work};

/// No padding in a struct is this long, unless the struct is over-aligned.
const LONGEST_PADDING: u64 = 15;
/// Padding comes again with each struct, and few structs are longer than this.
const LONGEST_STRUCT: u64 = 256;

/// The undefined bytes that a copy takes to the host.
#[derive(Default)]
struct Taken {
    /// The origins of results of arithmetic.
    computed: Vec<Origin>,
    /// That of the first of the others.
    first: Option<Origin>,
    /// The latest run of others, and its first origin.
    run: (Range<u64>, Origin),
    /// The origin of the first run that is no padding, and the bytes in all such.
    unpadded: Option<(Origin, u64)>,
    /// The latest run that may be padding, and how many there are.
    padding: (Range<u64>, Origin, u64),
}

impl Taken {
    fn add(&mut self, bytes: Range<u64>, origin: Origin, row: &Range<u64>) {
        if origin.is_computed() {
            let new = Some(origin).filter(|it| !self.computed.contains(it));
            return self.computed.extend(new);
        } else if self.run.0.end != bytes.start {
            self.end_run(row);
            self.run = (bytes.start..bytes.start, origin);
        }
        (self.run.0.end, self.first) = (bytes.end, self.first.or(Some(origin)));
    }

    /// Padding is shorter than the alignment of what follows it, and is never all of a struct.
    fn end_run(&mut self, row: &Range<u64>) {
        let (run, origin) = std::mem::take(&mut self.run);
        let length = run.end - run.start;
        if length > LONGEST_PADDING || run == *row || !run.end.is_multiple_of((length + 1).next_power_of_two()) {
            self.unpadded.get_or_insert((origin, 0)).1 += length;
        } else if length > 0 {
            self.padding = (run, origin, self.padding.2 + 1);
        }
    }

    /// One run at the end of a long row, and no other, is the tail of an array that a kernel did not reach.
    fn end_row(&mut self, row: &Range<u64>) {
        self.end_run(row);
        if let (run, origin, 1) = std::mem::take(&mut self.padding)
            && run.end == row.end
            && row.end - row.start > LONGEST_STRUCT
        {
            self.unpadded.get_or_insert((origin, 0)).1 += run.end - run.start;
        }
    }
}

impl Definedness {
    /// Follows a copy or a fill. With `staging`, that must have been made.
    pub fn transfer(
        &self,
        work: &Work,
        (transfer, staging): (&impl Transfer, Option<Staging>),
        memory: &AddressSpace,
        findings: &Mutex<Findings>,
    ) {
        let (width, rows) = transfer.shape();
        let copy = Operation { tag: work.tag, access: Some((Effect::Read, width * rows)), thread: None };
        let is_to_host = transfer.destination(0).is_none() || transfer.writes_host_memory();
        let (mut taken, mut loaded) = (Taken::default(), None);
        // Bytes that were never written have this copy as their origin.
        let mut origin_of = |address, origin: Origin| match origin.number() {
            0 => *loaded.get_or_insert_with(|| self.origin_in_copy(&copy, address)),
            _ => origin,
        };
        for row in 0..rows {
            let [from, to] = [transfer.source(row), transfer.destination(row)].map(|it| it.map(|it| it..it + width));
            from.iter().for_each(|from| self.find_host_writes_in(memory, from.clone()));
            match (from, to) {
                (Some(from), Some(to)) if !is_to_host => self.copy_within_device(from, to, &mut origin_of),
                (from, to) => {
                    if let Some(from) = &from {
                        self.table.for_each_run(from.clone(), |run, it| {
                            taken.add(run.clone(), origin_of(run.start, it.origin), from)
                        });
                        taken.end_row(from);
                    }
                    to.into_iter().for_each(|to| self.table.set(to, false));
                }
            }
        }
        if let Some(staging) = staging {
            let first = taken.computed.first().copied().or(taken.first);
            return self.stage(work.slot, (transfer, staging), first, memory);
        }
        if work.checks & OBSERVE_UNWRITTEN == 0 || (taken.computed.is_empty() && taken.unpadded.is_none()) {
            return;
        }
        let as_is = taken.unpadded.filter(|_| taken.computed.is_empty());
        let as_is = as_is.map(|(origin, bytes)| (UnwrittenUse::CopiedAsIs(bytes), origin));
        let (mut findings, origins) = (findings.lock(), self.origins.lock());
        for (how, origin) in taken.computed.iter().map(|&origin| (UnwrittenUse::CopiedToHost, origin)).chain(as_is) {
            origins.finding(how, copy.clone(), origin, 1, &mut findings).into_iter().for_each(|it| findings.add(it));
        }
    }

    fn copy_within_device(&self, from: Range<u64>, to: Range<u64>, origin_of: &mut impl FnMut(u64, Origin) -> Origin) {
        let overlaps = from.start < to.end && to.start < from.end;
        let mut moved = |run: Range<u64>, shadow: Shadow| {
            let start = to.start + (run.start - from.start);
            (start..start + (run.end - run.start), Shadow { origin: origin_of(run.start, shadow.origin), ..shadow })
        };
        let mut kept = Vec::new();
        if overlaps {
            self.table.for_each_run(from.clone(), |run, shadow| kept.push(moved(run, shadow)));
        }
        self.table.set(to.clone(), false);
        if !overlaps {
            self.table.for_each_run(from.clone(), |run, shadow| {
                let (run, shadow) = moved(run, shadow);
                self.table.store_run(run, shadow);
            });
        }
        kept.into_iter().for_each(|(run, shadow)| self.table.store_run(run, shadow));
    }

    fn origin_in_copy(&self, copy: &Operation, address: u64) -> Origin {
        let (memory, object) =
            (Some(Bytes { is_global: true, address, variable: None, block: None }), self.object_at(address));
        let load =
            Load { operation: copy.clone(), source: Unwritten::Memory, memory, modules: Vec::new(), rank: (0, 0, 0) };
        self.origins.lock().add(load, object.map_or(0, |(_, object)| object.id))
    }
}
