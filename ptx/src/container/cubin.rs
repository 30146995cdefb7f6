//! Cubins: ELF files of machine code, which keep their PTX when they are built with line information.
//!
//! ptxas stores that text with NULs for newlines, and blanks each `.loc`, `.file` and debug datum. This module puts
//! the source lines back, from the line tables.

use std::fmt::Write;

use object::elf::{FileHeader64, SHT_NOBITS, SectionHeader64};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};
use object::{LittleEndian as LE, Object, ObjectSection, ObjectSymbol, SymbolKind};

use super::line_table::{self, SourcePosition};
use super::{Error, broken};

pub(super) const MAGIC: [u8; 4] = *b"\x7fELF";
pub(super) const PTX_SECTION: &str = ".nv_debug_ptx_txt";
/// As CUDA 13 and CUDA 12 name it.
const INFO_SECTIONS: [&str; 2] = [".note.nv.cuinfo", ".note.nv.cuver"];
const LAST_ABI_WITH_SM_IN_FLAGS: u8 = 7;
/// The bit of `st_other` that marks a function as a kernel.
const STO_CUDA_ENTRY: u8 = 0x10;
/// No cubin is this large, so a header that says so is not believed.
const MAX_SIZE: u64 = 1 << 34;

pub(super) type Elf<'a> = ElfFile64<'a, LE>;

/// # Safety
/// `start` points to an ELF file that holds all that its headers describe.
pub(super) unsafe fn extent<'a>(start: *const u8) -> Result<&'a [u8], Error> {
    let prefix = |size: u64| match size {
        // SAFETY: each size asked for below is one that a header describes.
        ..MAX_SIZE => Ok(unsafe { std::slice::from_raw_parts(start, size as usize) }),
        _ => Err(broken("cubin", format!("its headers claim {size} bytes"))),
    };
    let header_size = size_of::<FileHeader64<LE>>() as u64;
    let header = FileHeader64::<LE>::parse(prefix(header_size)?).map_err(|error| broken("cubin", error))?;
    let table_end = |offset: u64, count: u64, size: u16| offset.saturating_add(count * u64::from(size));
    // With very many sections the count moves into the first section's header.
    let first = header.e_shoff(LE).saturating_add(size_of::<SectionHeader64<LE>>() as u64);
    let count = header.shnum(LE, prefix(first)?).map_err(|error| broken("cubin", error))?;
    let tables = table_end(header.e_shoff(LE), count as u64, header.e_shentsize(LE))
        .max(table_end(header.e_phoff(LE), header.e_phnum(LE).into(), header.e_phentsize(LE)))
        .max(header_size);
    let sections = header.section_headers(LE, prefix(tables)?).map_err(|error| broken("cubin", error))?;
    // NVIDIA's own section types for shared and local memory have a size but no bytes, and lie before the tables.
    let ends = sections
        .iter()
        .filter(|section| section.sh_type(LE) != SHT_NOBITS && section.sh_offset(LE) >= tables)
        .map(|section| section.sh_offset(LE).saturating_add(section.sh_size(LE)));
    prefix(ends.fold(tables, u64::max))
}

fn parse(bytes: &[u8]) -> Result<Elf<'_>, Error> {
    Elf::parse(bytes).map_err(|error| broken("cubin", error))
}

/// The SM number of the PTX that it was made from.
pub(super) fn virtual_sm(bytes: &[u8]) -> Option<u32> {
    let elf = parse(bytes).ok()?;
    if elf.elf_header().e_ident.abi_version <= LAST_ABI_WITH_SM_IN_FLAGS {
        return Some(elf.elf_header().e_flags(LE).0 >> 16 & 0xff);
    }
    let section = INFO_SECTIONS.iter().find_map(|name| elf.section_by_name(name))?;
    let note = section.elf_section_header().notes(LE, bytes).ok()??.next().ok()??;
    // It follows the note's version.
    Some(u16::from_le_bytes(*note.desc().get(2..)?.first_chunk()?).into())
}

pub(super) fn defines(bytes: &[u8], name: &str) -> bool {
    parse(bytes).is_ok_and(|elf| elf.symbol_by_name(name).is_some_and(|symbol| !symbol.is_undefined()))
}

pub(super) fn imports(bytes: &[u8], names: &[&str]) -> bool {
    parse(bytes).is_ok_and(|elf| {
        elf.symbols().any(|symbol| symbol.is_undefined() && symbol.name().is_ok_and(|name| names.contains(&name)))
    })
}

pub(super) fn kernels(bytes: &[u8]) -> Result<Vec<String>, Error> {
    let elf = parse(bytes)?;
    let is_kernel = |symbol: &object::read::elf::ElfSymbol64<LE>| {
        symbol.kind() == SymbolKind::Text && symbol.elf_symbol().st_other.0 & STO_CUDA_ENTRY != 0
    };
    let name = |symbol: object::read::elf::ElfSymbol64<LE>| symbol.name().map(str::to_owned);
    elf.symbols().filter(is_kernel).map(name).collect::<Result<_, _>>().map_err(|error| broken("cubin", error))
}

/// One text for each unit that was linked into the cubin; none if it defines nothing.
pub(super) fn ptx(bytes: &[u8]) -> Result<Vec<String>, Error> {
    let elf = parse(bytes)?;
    let mut units = Vec::new();
    let (mut places, mut total) = (None, 0);
    for section in elf.sections() {
        let Some(name) = section.name().ok().filter(|name| name.starts_with(PTX_SECTION)) else { continue };
        let stored = section.data().map_err(|error| broken("cubin", format!("section {name}: {error}")))?;
        // Sections that overlap could make a small file yield any amount of text.
        total += stored.len();
        if total > bytes.len() {
            return Err(broken("cubin", "its sections of PTX add up to more than the file"));
        }
        // Tables that cannot be read cost the source lines, not the checks.
        let places = places.get_or_insert_with(|| line_table::places(&elf).unwrap_or_default());
        units.push(restore(&String::from_utf8_lossy(stored), &places.remove(name).unwrap_or_default()));
    }
    let defines = |symbol: object::read::elf::ElfSymbol64<LE>| {
        matches!(symbol.kind(), SymbolKind::Text | SymbolKind::Data) && !symbol.is_undefined() && symbol.size() > 0
    };
    if units.is_empty() && elf.symbols().any(defines) { Err(Error::NoPtx) } else { Ok(units) }
}

/// Makes stored text whole again: newlines, no emptied debug sections, and a `.loc` wherever the place changes.
fn restore(stored: &str, places: &line_table::Places) -> String {
    let lines: Vec<&str> = stored.split(['\0', '\n']).collect();
    let (mut text, mut files, mut functions) = (String::new(), Vec::new(), Vec::new());
    let (mut in_section, mut in_statement) = (false, false);
    let (mut current, mut searched, drifts) = (None, 0, super::drift::of(&lines));
    for (index, line) in lines.iter().enumerate() {
        let code = line.split("//").next().unwrap_or_default().trim();
        in_section |= code.starts_with(".section");
        if in_section {
            in_section = !code.ends_with('}');
            continue;
        }
        let is_instruction = code.starts_with(|c: char| c.is_ascii_lowercase() || c == '@') && !code.contains(": ");
        if code.contains(".entry") || code.contains(".func") {
            (current, in_statement) = (None, true);
        } else if is_instruction && !in_statement && !code.ends_with(':') {
            // Instructions between two blanked `.loc`s share a place, also those that ptxas folded away.
            let run = (index.max(searched)..lines.len()).take_while(|&at| !lines[at].trim().is_empty());
            let starts_run = index == 0 || lines[index - 1].trim().is_empty() || current.is_none();
            let place_at = |at: usize| places.get(&(at as u64 + 1));
            let place = if starts_run { run.inspect(|at| searched = *at).find_map(place_at) } else { place_at(index) };
            let is_python = |chain: &[SourcePosition]| chain.last().is_some_and(|place| place.file.ends_with(".py"));
            let place = place.map(|chain| (chain, if is_python(chain) { drifts[index] } else { 0 }));
            if let Some((chain, surplus)) = place.filter(|_| place != current) {
                write_locs(&mut text, chain, surplus, &mut files, &mut functions);
                current = place;
            }
            in_statement = true;
        }
        in_statement &= !code.contains([';', '{']);
        if code.starts_with(".target") {
            // `debug` demands the debug sections that are gone.
            text.extend([&code.split(',').filter(|part| part.trim() != "debug").collect::<Vec<_>>().join(","), "\n"]);
        } else {
            text.extend([line, "\n"]);
        }
    }
    for (index, file) in files.iter().enumerate() {
        let _ = writeln!(text, ".file {} \"{}\"", index + 1, file.replace('\\', "\\\\").replace('"', "\\\""));
    }
    if !functions.is_empty() {
        text.push_str(".section .debug_str\n{\n");
        for (index, function) in functions.iter().enumerate() {
            let bytes: String = function.bytes().map(|byte| format!("{byte},")).collect();
            let _ = writeln!(text, "$L__info_string{index}:\n.b8 {bytes}0");
        }
        text.push_str("}\n");
    }
    text
}

/// Writes a chain, outermost first, since `inlined_at` must name an earlier `.loc`. Its last line is less by `surplus`.
fn write_locs<'a>(
    text: &mut String,
    chain: &'a [SourcePosition],
    surplus: u64,
    files: &mut Vec<&'a str>,
    functions: &mut Vec<&'a str>,
) {
    let intern = |table: &mut Vec<&'a str>, item: &'a str| {
        table.iter().position(|known| *known == item).unwrap_or_else(|| {
            table.push(item);
            table.len() - 1
        })
    };
    let mut caller = None;
    for (place, depth) in chain.iter().zip(1..) {
        let line = place.line.saturating_sub(if depth == chain.len() { surplus } else { 0 });
        let here = format!("{} {line} {}", intern(files, &place.file) + 1, place.column);
        let _ = write!(text, ".loc {here}");
        if let Some(caller) = caller {
            let _ = write!(
                text,
                ", function_name $L__info_string{}, inlined_at {caller}",
                intern(functions, &place.function)
            );
        }
        text.push('\n');
        caller = Some(here);
    }
}
