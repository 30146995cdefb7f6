//! Reads a module's `.debug_info`, and the inlined calls that it describes.
//!
//! DWARF in PTX refers to code by label. Each label, and each function's depot, is given the address `item << 32 | statement`, so that an address
//! leads straight back to its statement.

use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, EndianSlice, LittleEndian, UnitRef};
use ptxsan_ptx::{Item, Module, Position, Statement};
use rustc_hash::FxHashMap;

use super::{UNNAMED, assemble};
use crate::analysis::frame::DEPOT_PREFIX;

pub(super) type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// One inlined call.
pub(super) struct Scope {
    /// The callee, by its symbol where that is given.
    pub name: String,
    pub call: Position,
    /// From its first instruction to its last. Other code may lie between.
    pub statements: Range<usize>,
    /// An earlier scope of the same function.
    pub parent: Option<usize>,
}

fn labels(module: &Module) -> FxHashMap<&str, u64> {
    let mut labels = FxHashMap::default();
    for (number, item) in (0u64..).zip(&module.items) {
        match item {
            Item::Section(section) => labels.extend(assemble(section, |_| 0).1),
            Item::Function(ptxsan_ptx::Function { body: Some(body), .. }) => {
                for (index, statement) in (0u64..).zip(&body.statements) {
                    let name = match statement {
                        Statement::Label(label) => &body.labels[label.0 as usize],
                        Statement::Variable(variable) if variable.name.starts_with(DEPOT_PREFIX) => &variable.name,
                        _ => continue,
                    };
                    labels.insert(name.as_str(), number << 32 | index);
                }
            }
            _ => {}
        }
    }
    labels
}

/// The value of a sum such as `.debug_loc+16` or `end-begin`.
fn evaluate(text: &str, labels: &FxHashMap<&str, u64>) -> u64 {
    let term = |term: &str| labels.get(term).copied().or_else(|| term.parse().ok()).unwrap_or(0);
    let difference = |part: &str| part.split('-').map(term).reduce(u64::wrapping_sub).unwrap_or(0);
    text.split('+').map(difference).fold(0, u64::wrapping_add)
}

/// The symbol, or else the name, of the function that `entry` is an instance of.
pub(super) fn name<'a>(
    unit: UnitRef<'_, Bytes<'a>>,
    entry: &DebuggingInformationEntry<Bytes<'a>>,
    hops: u32,
) -> Option<String> {
    let text = |attribute| Some(unit.attr_string(entry.attr_value(attribute)?).ok()?.to_string_lossy().into_owned());
    let declared = || {
        let offset =
            match entry.attr_value(gimli::DW_AT_abstract_origin).or(entry.attr_value(gimli::DW_AT_specification))? {
                AttributeValue::UnitRef(offset) => offset,
                AttributeValue::DebugInfoRef(offset) => offset.to_unit_offset(&unit.header)?,
                _ => return None,
            };
        name(unit, &unit.entry(offset).ok()?, hops.checked_sub(1)?)
    };
    let symbol = text(gimli::DW_AT_linkage_name).or_else(|| text(gimli::DW_AT_MIPS_linkage_name));
    symbol.or_else(declared).or_else(|| text(gimli::DW_AT_name))
}

pub(super) fn for_each_unit(
    module: &Module,
    mut visit: impl FnMut(UnitRef<'_, Bytes<'_>>) -> gimli::Result<()>,
) -> gimli::Result<()> {
    if module.section(".debug_info").is_none() {
        return Ok(());
    }
    let labels = labels(module);
    let sections = gimli::DwarfSections::load(|id| {
        let section = module.section(id.name()).filter(|_| id != gimli::SectionId::DebugLoc);
        gimli::Result::Ok(
            section.map(|section| assemble(section, |text| evaluate(text, &labels)).0).unwrap_or_default(),
        )
    })?;
    let mut dwarf = sections.borrow(|bytes| Bytes::new(bytes, LittleEndian));
    // Units name a line table that only the assembler will write; an empty one stands in.
    dwarf.debug_line =
        gimli::DebugLine::new(&[16, 0, 0, 0, 2, 0, 8, 0, 0, 0, 1, 1, 0, 1, 1, 0, 0, 0, 0, 0], LittleEndian);

    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        visit(dwarf.unit(header)?.unit_ref(&dwarf))?;
    }
    Ok(())
}

/// Adds the scopes of each function, by its index among the module's items; parents come first.
pub(super) fn find_scopes(unit: UnitRef<'_, Bytes<'_>>, found: &mut FxHashMap<u32, Vec<Scope>>) -> gimli::Result<()> {
    let mut entries = unit.entries();
    // The scopes around the current entry: their depth, function and index.
    let mut open: Vec<(isize, u32, usize)> = Vec::new();
    while let Some(entry) = entries.next_dfs()? {
        open.truncate(open.partition_point(|&(depth, ..)| depth < entry.depth()));
        if entry.tag() != gimli::DW_TAG_inlined_subroutine {
            continue;
        }
        let (mut ranges, mut begin, mut end) = (unit.die_ranges(entry)?, u64::MAX, 0);
        while let Some(range) = ranges.next()? {
            (begin, end) = (begin.min(range.begin), end.max(range.end));
        }
        let item = (begin >> 32) as u32;
        if end >> 32 != begin >> 32 {
            continue;
        }
        let number = |attribute| match entry.attr_value(attribute) {
            Some(AttributeValue::FileIndex(index)) => index as u32,
            value => value.and_then(|value| value.udata_value()).unwrap_or(0) as u32,
        };
        let [file, line, column] =
            [gimli::DW_AT_call_file, gimli::DW_AT_call_line, gimli::DW_AT_call_column].map(number);
        let scopes = found.entry(item).or_default();
        scopes.push(Scope {
            name: name(unit, entry, 4).unwrap_or_else(|| UNNAMED.into()),
            call: Position { file, line, column },
            statements: begin as u32 as usize..end as u32 as usize,
            parent: open.last().filter(|&&(_, owner, _)| owner == item).map(|&(.., index)| index),
        });
        open.push((entry.depth(), item, scopes.len() - 1));
    }
    Ok(())
}
