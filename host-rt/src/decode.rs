//! Turns the ids and numbers that a kernel wrote into a [`Report`] with names, lines and stacks.

use std::sync::Arc;

use ptxsan_abi::check::{self, Operation};
use ptxsan_abi::ring::{self, Fault};
use ptxsan_instrument::{SiteTable, Symbol, SymbolKind};

use crate::finding::{Access, Frame, Kind, Note, Object, Report, Space, Subject};
use crate::memory::{Allocations, is_host_memory};
use crate::module::LaunchRecord;
use crate::names::{Name, variable_name};

/// A report as the device wrote it, with what the context knew when it was read.
pub(crate) struct RawReport {
    pub report: ring::Report,
    /// `None` if the count could not be read.
    pub hits: Option<u64>,
    pub table: Option<Arc<SiteTable>>,
    /// The launch that it names; or else the recent launches of its module, oldest first.
    pub launches: Vec<LaunchRecord>,
    /// The blocks of the device heap that it blames, and that the access landed in.
    pub blocks: [Option<Object>; 2],
}

/// The reports in their printing order, with duplicates merged. `adjust` may change each before that.
pub(crate) fn decode_all(
    allocations: &Allocations,
    raws: &[RawReport],
    adjust: impl Fn(&RawReport, &mut Report),
) -> Vec<Report> {
    let kind = |raw: &RawReport| Fault::from_code(raw.report.fault).map_or(Kind::WildPointer, Kind::of_fault);
    let mut reports: Vec<Report> = raws.iter().map(|raw| decode(allocations, raw, kind(raw))).collect();
    raws.iter().zip(&mut reports).for_each(|(raw, report)| adjust(raw, report));
    reports.sort_by_cached_key(|report| (report.identity(), report.block, report.thread, report.address));
    reports.dedup_by(|copy, first| {
        let same = copy.identity() == first.identity();
        first.count += if same { copy.count } else { 0 };
        same
    });
    reports
}

pub(crate) fn decode(allocations: &Allocations, raw: &RawReport, kind: Kind) -> Report {
    let found = &raw.report;
    let packed = check::Access(found.access);
    let access = match packed.operation() {
        _ if kind.subject() != Subject::Access => Access::None,
        Operation::Read => Access::Read,
        Operation::Write => Access::Write,
        Operation::Atomic => Access::Atomic,
    };
    let space = match check::Space::from_code(found.space) {
        check::Space::Generic => Space::Global,
        check::Space::Shared => Space::Shared,
        check::Space::Local => Space::Local,
        check::Space::Const => Space::Const,
    };
    let stack = raw.table.as_ref().map(|table| table.stack(packed.site(), found.call_path)).unwrap_or_default();
    let mut report = Report {
        count: raw.hits.unwrap_or(1).max(1),
        block: Some(found.block),
        thread: Some(found.thread),
        frames: stack.frames.iter().map(Frame::of_device).collect(),
        parameter: stack.param.filter(|_| found.through_root != 0),
        root: (stack.param, found.symbol),
        landed_in: allocations
            .by_id(found.landed_in)
            .map(|other| other.object(found.address))
            .or_else(|| raw.blocks[1].clone()),
        ..Report::new(kind, space, access, found.address, found.size)
    };
    let mut note = find_object(allocations, raw, &mut report);

    let launches: Vec<_> =
        raw.launches.iter().filter(|one| stack.kernel.is_none_or(|name| name == one.kernel.symbol())).collect();
    let kernel = stack.kernel.or(launches.last().map(|launch| launch.kernel.symbol())).map(Name::new);
    if let Some(latest) = launches.last() {
        report.launched = latest.stack.frames_launching(kernel.as_ref());
        if launches.iter().any(|other| other.stack.key() != latest.stack.key()) {
            note = Some(Note::MaybeEarlierLaunch);
        }
    }
    let alignment = (kind == Kind::Misaligned).then(|| Note::Alignment(packed.alignment()));
    let read_only = ((kind, report.space) == (Kind::WildPointer, Space::Const)).then_some(Note::WriteToConstant);
    report.set_notes(alignment.into_iter().chain(read_only).chain(note));
    // Our cuBLAS uses a kernel to read the operands of a batched call. A fault there is reported as the call's.
    if report.launched.first().and_then(|frame| frame.library.as_ref()).is_some_and(|path| path.contains("/libcublas"))
        && kernel.as_ref().is_some_and(|kernel| kernel.plain.starts_with("cublas"))
    {
        let frames = std::mem::take(&mut report.launched);
        return Report { frames, count: 1, block: None, thread: None, parameter: None, ..report };
    }
    Report { kernel: kernel.as_ref().map(|kernel| kernel.signature.clone()), kernel_name: kernel, ..report }
}

/// Fills in the object that the report is about, which may correct its kind and space.
fn find_object(allocations: &Allocations, raw: &RawReport, report: &mut Report) -> Option<Note> {
    let found = &raw.report;
    let bare = Object { size: found.object_size, offset: found.offset, ..Object::default() };
    let symbol = raw.table.as_ref().and_then(|table| table.symbols.get((found.symbol as usize).wrapping_sub(1)));
    let has_no_root = matches!(report.kind, Kind::OutOfBounds | Kind::WildPointer) && found.through_root == 0;
    if let Some(Symbol { name, kind, .. }) = symbol {
        report.space = space_of(*kind);
        let name = (*kind != SymbolKind::Local).then(|| variable_name(name));
        report.object = Some(Object { name, ..bare });
    } else if let Some(block) = &raw.blocks[0] {
        let freed = if report.kind == Kind::OutOfBounds { Vec::new() } else { block.freed.clone() };
        report.object = Some(Object { freed, ..block.clone() });
        return (report.kind == Kind::InvalidFree).then_some(Note::FreeOfInterior);
    } else if let Some(next) = has_no_root.then(|| allocations.underflowed_at(found.address)).flatten() {
        (report.kind, report.object) = (Kind::OutOfBounds, Some(next.object(found.address)));
    } else if let Some(allocation) = allocations.by_id(found.allocation) {
        report.space = allocation.extent.space();
        let mut object = allocation.object(found.address);
        // The program may have freed it since.
        if !report.kind.properties().shows_free {
            object.freed.clear();
        }
        report.object = Some(object);
        return match report.kind {
            Kind::InvalidFree => Some(Note::KernelFreeOfHostAllocation),
            Kind::WildPointer => Some(Note::NotPermitted),
            _ => allocation.note,
        };
    } else if found.allocation != 0 || found.object_size != 0 {
        report.object = Some(bare);
    } else if (report.kind, report.space) == (Kind::UseAfterFree, Space::Local) {
        return Some(Note::ReturnedFrame);
    } else if report.kind == Kind::WildPointer {
        return explain_wild(allocations, report);
    } else if report.kind == Kind::NullPointer {
        return explain_offset(raw, report);
    }
    None
}

/// An address that the kernel's shadow lacks may be another device's, or belong to memory that has left the quarantine.
fn explain_wild(allocations: &Allocations, report: &mut Report) -> Option<Note> {
    let address = report.address;
    if let Some(peer) = allocations.without_peer_access_at(address) {
        report.object = Some(peer.object(address));
        return Some(Note::NoPeerAccess { owner: peer.context.ordinal() });
    }
    let on_host = is_host_memory(address);
    match allocations.released_at(address).filter(|old| !on_host || old.extent.is_registered_host_memory()) {
        Some(old) => {
            (report.kind, report.space) = (Kind::UseAfterFree, old.extent.space());
            report.object = Some(old.object(address));
        }
        None if on_host => report.space = Space::Host,
        None => {}
    }
    None
}

/// An address near 0 that comes from a variable is no null pointer, but an offset in the variable's own state space.
fn explain_offset(raw: &RawReport, report: &mut Report) -> Option<Note> {
    let symbol = raw.table.as_ref().and_then(|table| table.symbol_at(check::Access(raw.report.access).site()));
    let symbol = symbol.filter(|symbol| symbol.kind != SymbolKind::Global)?;
    (report.kind, report.space) = (Kind::WildPointer, space_of(symbol.kind));
    Some(Note::MissingCvta { variable: variable_name(&symbol.name), space: report.space })
}

fn space_of(kind: SymbolKind) -> Space {
    match kind {
        SymbolKind::Global => Space::Global,
        SymbolKind::Shared | SymbolKind::DynamicShared => Space::Shared,
        SymbolKind::Local | SymbolKind::LocalVariable => Space::Local,
        SymbolKind::Const => Space::Const,
    }
}
