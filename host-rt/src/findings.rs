//! From the ids and numbers that a kernel wrote to a [`Report`] with names and lines.

use std::sync::Arc;

use ptxsan_abi::check::{self, Operation};
use ptxsan_abi::ring::{self, Fault};
use ptxsan_instrument::{SiteTable, Symbol, SymbolKind};

use crate::launch::Launched;
use crate::{Access, Frame, Heap, Kind, Name, Object, Report, Space};

/// A report as the device wrote it, with what the context knew when it was read.
pub(crate) struct Raw {
    pub report: ring::Report,
    /// `None` if the count could not be read.
    pub hits: Option<u64>,
    pub table: Option<Arc<SiteTable>>,
    /// The launch that it names; or else the recent launches of its module, oldest first.
    pub launches: Vec<Launched>,
    /// The blocks of the device heap that it blames, and that the access landed in.
    pub blocks: [Option<Object>; 2],
}

pub(crate) fn kind_of(fault: Fault) -> Kind {
    match fault {
        Fault::OutOfBounds => Kind::OutOfBounds,
        Fault::UseAfterFree => Kind::UseAfterFree,
        Fault::Misaligned => Kind::Misaligned,
        Fault::NullPointer => Kind::NullPointer,
        Fault::WildPointer => Kind::WildPointer,
        Fault::DoubleFree => Kind::DoubleFree,
        Fault::InvalidFree => Kind::InvalidFree,
        Fault::Panic => Kind::Panic,
    }
}

pub(crate) fn frame_of(frame: &ptxsan_instrument::Frame) -> Frame {
    let (line, ptx_line) = if frame.file.is_some() { (Some(frame.line), None) } else { (None, Some(frame.line)) };
    let ptx_line = ptx_line.filter(|&line| line != 0);
    Frame { file: frame.file.map(String::from), line, ptx_line, ..Frame::in_function(Some(frame.function)) }
}

/// The reports in their printing order, with the copies of one fault merged.
pub(crate) fn describe_all(heap: &Heap, raws: &[Raw], weigh: impl Fn(&Raw, &mut Report)) -> Vec<Report> {
    let kind = |raw: &Raw| Fault::from_code(raw.report.fault).map_or(Kind::WildPointer, kind_of);
    let mut reports: Vec<Report> = raws.iter().map(|raw| describe(heap, raw, kind(raw))).collect();
    raws.iter().zip(&mut reports).for_each(|(raw, report)| weigh(raw, report));
    reports.sort_by_cached_key(|report| (report.identity(), report.block, report.thread, report.address));
    reports.dedup_by(|copy, first| {
        let same = copy.identity() == first.identity();
        first.count += if same { copy.count } else { 0 };
        same
    });
    reports
}

pub(crate) fn describe(heap: &Heap, raw: &Raw, kind: Kind) -> Report {
    let found = &raw.report;
    let packed = check::Access(found.access);
    let access = match packed.operation() {
        _ if matches!(kind, Kind::DoubleFree | Kind::InvalidFree | Kind::Panic) => Access::None,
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
    let stack = raw.table.as_ref().map(|table| table.stack(packed.site(), found.trail)).unwrap_or_default();
    let mut report = Report {
        count: raw.hits.unwrap_or(1).max(1),
        block: Some(found.block),
        thread: Some(found.thread),
        frames: stack.frames.iter().map(frame_of).collect(),
        parameter: stack.param.filter(|_| found.through_root != 0),
        root: (stack.param, found.symbol),
        landed_in: heap
            .allocation(found.landed_in)
            .map(|other| other.object(found.address))
            .or_else(|| raw.blocks[1].clone()),
        ..Report::new(kind, space, access, found.address, found.size)
    };
    name_object(heap, raw, &mut report);

    let launches: Vec<_> =
        raw.launches.iter().filter(|one| stack.kernel.is_none_or(|name| name == one.kernel.symbol())).collect();
    let kernel = stack.kernel.or(launches.last().map(|launch| launch.kernel.symbol())).map(Name::new);
    if let Some(latest) = launches.last() {
        report.launched = latest.stack.frames_launching(kernel.as_ref());
        if launches.iter().any(|other| other.stack.key() != latest.stack.key()) {
            report.note = Some("the fault may be from an earlier launch than the one shown".into());
        }
    }
    if kind == Kind::Misaligned {
        let needed = format!("the access needs an alignment of {} bytes", packed.alignment());
        report.note = Some(report.note.map_or_else(|| needed.clone(), |note| format!("{needed}; {note}")));
    }
    // Our cuBLAS follows an array of pointers with a kernel. The fault is the call's, as with its other operands.
    if report.launched.first().and_then(|frame| frame.library.as_ref()).is_some_and(|path| path.contains("/libcublas"))
        && kernel.as_ref().is_some_and(|kernel| kernel.plain.starts_with("cublas"))
    {
        let frames = std::mem::take(&mut report.launched);
        return Report { frames, count: 1, block: None, thread: None, parameter: None, ..report };
    }
    Report { kernel: kernel.as_ref().map(|kernel| kernel.signature.clone()), kernel_name: kernel, ..report }
}

fn name_object(heap: &Heap, raw: &Raw, report: &mut Report) {
    let found = &raw.report;
    let bare = Object { size: found.object_size, offset: found.offset, ..Object::default() };
    let symbol = raw.table.as_ref().and_then(|table| table.symbols.get((found.symbol as usize).wrapping_sub(1)));
    let is_astray = matches!(report.kind, Kind::OutOfBounds | Kind::WildPointer) && found.through_root == 0;
    if let Some(Symbol { name, kind, .. }) = symbol {
        report.space = space_of(*kind);
        let name = (*kind != SymbolKind::Local).then(|| variable_name(name));
        report.object = Some(Object { name, ..bare });
    } else if let Some(block) = &raw.blocks[0] {
        let freed = if report.kind == Kind::OutOfBounds { Vec::new() } else { block.freed.clone() };
        report.object = Some(Object { freed, ..block.clone() });
        report.note =
            (report.kind == Kind::InvalidFree).then(|| "only the address that was allocated can be freed".into());
    } else if let Some(next) = is_astray.then(|| heap.just_before(found.address)).flatten() {
        (report.kind, report.object) = (Kind::OutOfBounds, Some(next.object(found.address)));
    } else if let Some(allocation) = heap.allocation(found.allocation) {
        report.space = allocation.extent.space();
        let foreign = "a kernel can only free what `malloc` or `new` gave to a kernel";
        report.note = if report.kind == Kind::InvalidFree { Some(foreign) } else { allocation.note }.map(String::from);
        let mut object = allocation.object(found.address);
        // The program may have freed it since.
        if !matches!(report.kind, Kind::UseAfterFree | Kind::StreamOrder) {
            object.freed.clear();
        }
        report.object = Some(object);
    } else if found.allocation != 0 || found.object_size != 0 {
        report.object = Some(bare);
    } else if (report.kind, report.space) == (Kind::UseAfterFree, Space::Local) {
        report.note = Some("the address is in the frame of a function that has returned".into());
    } else if report.kind == Kind::WildPointer {
        heap.explain_wild(report);
    } else if report.kind == Kind::NullPointer {
        explain_offset(raw, report);
    }
}

/// An address near 0 that comes from a variable is no null pointer, but an offset in the variable's own state space.
fn explain_offset(raw: &Raw, report: &mut Report) {
    let symbol = raw.table.as_ref().and_then(|table| table.symbol_at(check::Access(raw.report.access).site()));
    let Some(symbol) = symbol.filter(|symbol| symbol.kind != SymbolKind::Global) else { return };
    (report.kind, report.space) = (Kind::WildPointer, space_of(symbol.kind));
    let (name, space) = (variable_name(&symbol.name), report.space);
    report.note = Some(format!("it is the {space} address of {name}, used as a generic one with no `cvta.{space}`"));
}

fn space_of(kind: SymbolKind) -> Space {
    match kind {
        SymbolKind::Global => Space::Global,
        SymbolKind::Shared | SymbolKind::DynamicShared => Space::Shared,
        SymbolKind::Local | SymbolKind::LocalVariable => Space::Local,
        SymbolKind::Const => Space::Const,
    }
}

/// `tile`, for a variable that demangles as `transpose(float*)::tile`.
pub(crate) fn variable_name(symbol: &str) -> String {
    let name = Name::new(symbol).signature;
    name.rsplit_once(")::").map_or(name.as_str(), |(_, local)| local).into()
}
