//! The variables that `.debug_info` puts in a function's depot.

use gimli::{AttributeValue, DebuggingInformationEntry, Operation, UnitRef};
use rustc_hash::FxHashMap;

use super::dwarf::{Bytes, name};

type Entry<'a> = DebuggingInformationEntry<Bytes<'a>>;

/// Types nest no deeper than this, unless the data has a cycle.
const MAX_HOPS: u32 = 32;
/// How the name of nvcc's front end starts. It alone is known to give each variable of a debug build its own slot.
const NVCC: &[u8] = b"lgenfe";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct StackVariable {
    pub name: String,
    /// From the start of the depot.
    pub offset: u64,
    /// Its size, if it is an array that has its place to itself.
    pub array_size: Option<u64>,
}

/// Adds the variables of each function, by its index among the module's items.
pub(super) fn find(unit: UnitRef<'_, Bytes<'_>>, found: &mut FxHashMap<u32, Vec<StackVariable>>) -> gimli::Result<()> {
    let (mut entries, mut is_from_nvcc) = (unit.entries(), false);
    while let Some(entry) = entries.next_dfs()? {
        if let Some(producer) = entry.attr_value(gimli::DW_AT_producer) {
            is_from_nvcc = unit.attr_string(producer)?.starts_with(NVCC);
        }
        if let Some((item, offset)) = place(unit, entry)
            && let Some(name) = name(unit, entry, 4)
        {
            let array = type_of(unit, entry).filter(|ty| is_from_nvcc && ty.tag() == gimli::DW_TAG_array_type);
            let array_size = array.and_then(|array| size(unit, &array, MAX_HOPS));
            found.entry(item).or_default().push(StackVariable { name, offset, array_size });
        }
    }
    Ok(())
}

/// The function and the offset, of a location that is a depot's address plus a constant.
fn place<'a>(unit: UnitRef<'_, Bytes<'a>>, entry: &Entry<'a>) -> Option<(u32, u64)> {
    let mut operations = entry.attr_value(gimli::DW_AT_location)?.exprloc_value()?.operations(unit.encoding());
    let Operation::Address { address: depot @ 1.. } = operations.next().ok()?? else { return None };
    let offset = match (operations.next().ok()?, operations.next().ok()?) {
        (None, _) => 0,
        (Some(Operation::PlusConstant { value }), None) => value,
        _ => return None,
    };
    Some(((depot >> 32) as u32, offset))
}

/// Its type, past any qualifiers and aliases.
fn type_of<'a>(unit: UnitRef<'_, Bytes<'a>>, entry: &Entry<'a>) -> Option<Entry<'a>> {
    let next = |entry: &Entry<'a>| match entry.attr_value(gimli::DW_AT_type)? {
        AttributeValue::UnitRef(offset) => unit.entry(offset).ok(),
        AttributeValue::DebugInfoRef(offset) => unit.entry(offset.to_unit_offset(&unit.header)?).ok(),
        _ => None,
    };
    let is_alias = |ty: &Entry<'_>| {
        matches!(ty.tag(), gimli::DW_TAG_typedef | gimli::DW_TAG_const_type | gimli::DW_TAG_volatile_type)
    };
    std::iter::successors(next(entry), next).take(MAX_HOPS as usize).find(|ty| !is_alias(ty))
}

fn size<'a>(unit: UnitRef<'_, Bytes<'a>>, ty: &Entry<'a>, hops: u32) -> Option<u64> {
    let number = |entry: &Entry<'a>, attribute| entry.attr_value(attribute)?.udata_value();
    if ty.tag() != gimli::DW_TAG_array_type {
        return number(ty, gimli::DW_AT_byte_size);
    }
    let element = size(unit, &type_of(unit, ty)?, hops.checked_sub(1)?)?;
    let mut tree = unit.entries_tree(Some(ty.offset())).ok()?;
    let (mut dimensions, mut total) = (tree.root().ok()?.children(), None);
    while let Some(dimension) = dimensions.next().ok()? {
        let last = || number(dimension.entry(), gimli::DW_AT_upper_bound)?.checked_add(1);
        let length = number(dimension.entry(), gimli::DW_AT_count).or_else(last)?;
        total = Some(total.unwrap_or(element).checked_mul(length)?);
    }
    total
}
