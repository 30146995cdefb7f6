//! Joins a cubin's two line tables, machine address to PTX line and machine address to source line.
//!
//! Both are DWARF 2 line programs, with two additions of NVIDIA's in the source table: an extended opcode that names
//! the row at which the following rows were inlined (counted from 1 in their sequence) and the inlined function, and
//! four bytes at the end of the header that give the unit's offset in `.debug_str`.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use gimli::{DebugLine, DebugLineOffset, DwLne, EndianSlice, LineInstruction, LineRow, LittleEndian, Reader};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget};

use super::cubin::{Elf, PTX_SECTION};
use crate::limits::MAX_LINE_TABLE_SIZE;

const LNE_NVIDIA_INLINED_CALL: DwLne = DwLne(0x90);

/// A place in a source file.
#[derive(Clone, PartialEq)]
pub(super) struct SourcePosition {
    pub file: String,
    pub line: u64,
    pub column: u64,
    /// The mangled name of the inlined function; empty for the outermost place.
    pub function: String,
}

/// For each PTX line that gave machine code, its place and those that it was inlined at, outermost first.
pub(super) type Places = HashMap<u64, Vec<SourcePosition>>;

/// The places of each embedded PTX text, by the name of its section.
pub(super) fn places(elf: &Elf) -> Option<HashMap<String, Places>> {
    let source: BTreeMap<_, _> = rows(elf, ".debug_line")?.into_iter().collect();
    let mut units: HashMap<String, Places> = HashMap::new();
    for (address, mut ptx) in rows(elf, ".nv_debug_line_sass")? {
        let SourcePosition { file, line, .. } = ptx.pop()?;
        let Some((_, chain)) = source.range(address & !0xffff_ffff..=address).next_back() else { continue };
        let section = if file.is_empty() { PTX_SECTION.to_owned() } else { file };
        units.entry(section).or_default().entry(line).or_insert_with(|| chain.clone());
    }
    Some(units)
}

/// A table's bytes, with each function's code placed at the index of its section times 2^32.
fn relocated(elf: &Elf, name: &str) -> Option<Vec<u8>> {
    let section = elf.section_by_name(name)?;
    let mut bytes = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(symbol) = relocation.target() else { continue };
        let symbol = elf.symbol_by_index(symbol).ok()?;
        let Some(code) = symbol.section_index().filter(|_| symbol.kind() == object::SymbolKind::Text) else { continue };
        let field = bytes.get_mut(offset as usize..)?.first_chunk_mut::<8>()?;
        let within = u64::from_le_bytes(*field).wrapping_add(symbol.address()).wrapping_add_signed(relocation.addend());
        *field = ((code.0 as u64) << 32 | within).to_le_bytes();
    }
    Some(bytes)
}

fn rows(elf: &Elf, name: &str) -> Option<Vec<(u64, Vec<SourcePosition>)>> {
    let bytes = relocated(elf, name)?;
    let strings = elf.section_by_name(".debug_str").and_then(|section| section.data().ok()).unwrap_or_default();
    let table = DebugLine::new(&bytes, LittleEndian);
    let mut rows: Vec<(u64, Vec<SourcePosition>)> = Vec::new();
    let (mut offset, mut room) = (0, MAX_LINE_TABLE_SIZE);
    while offset < bytes.len() {
        let mut program = table.program(DebugLineOffset(offset), 8, None, None).ok()?;
        let header = program.header().clone();
        offset += header.unit_length() + usize::from(header.format().initial_length_size());
        let header_end = offset - header.raw_program_buf().len();
        let strings_base = u32::from_le_bytes(*bytes[..header_end].last_chunk()?) as usize;
        let string = |value| match value {
            gimli::AttributeValue::<EndianSlice<LittleEndian>>::String(text) => text.to_string_lossy().into_owned(),
            _ => String::new(),
        };

        let (mut row, mut instructions) = (LineRow::new(&header), header.instructions());
        let (mut sequence, mut caller, mut function) = (rows.len(), 0, String::new());
        while let Some(instruction) = instructions.next_instruction(&header).ok()? {
            if let LineInstruction::UnknownExtended(LNE_NVIDIA_INLINED_CALL, mut operands) = instruction {
                caller = operands.read_uleb128().ok()? as usize;
                let name = strings.get(strings_base..).zip(operands.read_uleb128().ok());
                let name = name.and_then(|(unit, at)| unit.get(at as usize..)?.split(|&byte| byte == 0).next());
                function = String::from_utf8_lossy(name.filter(|_| caller != 0).unwrap_or_default()).into_owned();
            }
            if !row.execute(instruction, &mut program).ok()? {
                continue;
            }
            if row.end_sequence() {
                (sequence, caller, function) = (rows.len(), 0, String::new());
            } else {
                let file = row.file(&header).map_or_else(String::new, |file| {
                    let folder = file.directory(&header).map(string).unwrap_or_default();
                    Path::new(&folder).join(string(file.path_name())).to_string_lossy().into_owned()
                });
                let column = match row.column() {
                    gimli::ColumnType::LeftEdge => 0,
                    gimli::ColumnType::Column(column) => column.get(),
                };
                let outer = caller.checked_sub(1).and_then(|index| rows[sequence..].get(index));
                let mut chain = outer.map(|(_, chain)| chain.clone()).unwrap_or_default();

                chain.push(SourcePosition {
                    file,
                    line: row.line().map_or(0, u64::from),
                    column,
                    function: function.clone(),
                });
                let size =
                    |place: &SourcePosition| size_of::<SourcePosition>() + place.file.len() + place.function.len();
                room = room.checked_sub(chain.iter().map(size).sum())?;
                rows.push((row.address(), chain));
            }
            row.reset(&header);
        }
    }
    Some(rows)
}
