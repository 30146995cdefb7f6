//! Finds the public functions of NVIDIA's runtime among a file's symbols.

use std::ffi::CStr;

use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use crate::elf::{Elf, Function, Loaded};

/// The static runtime's inner functions are named with the first and a hash, or in CUDA 12.0, the second and a number.
const INNER: [&[u8]; 2] = [b"libcudart_static_", b"__cudart"];

/// The runtime imports this, and few other files do. That spares a search of the large symbol tables of frameworks.
const RARE_IMPORT: &[u8] = b"mkfifo\0";

/// For each major version, a function that the earlier ones in this list lack, and the runtime that stands in for it.
const VERSIONS: [(&CStr, &CStr); 2] =
    [(c"cudaGetDeviceProperties_v2", c"libcudart.so.12"), (c"cudaLogsCurrent", c"libcudart.so.13")];

fn is_inner(function: &Function) -> bool {
    has_inner_prefix(function.name.to_bytes())
}

fn has_inner_prefix(name: &[u8]) -> bool {
    INNER.iter().any(|start| name.starts_with(start))
}

fn looks_public(function: &Function) -> bool {
    has_public_prefix(function.name.to_bytes())
}

fn has_public_prefix(name: &[u8]) -> bool {
    (name.starts_with(b"cuda") || name.starts_with(b"__cuda")) && !has_inner_prefix(name)
}

/// False if the file has no runtime of NVIDIA's in it. This needs only what a stripped file keeps.
pub fn may_be_in(elf: &Elf) -> bool {
    elf.names_contain(SHT_DYNSYM, RARE_IMPORT)
}

/// The public function that led into a static runtime, if the innermost functions of this stack are in one.
pub fn public_function_among(stack: &[String]) -> Option<&String> {
    let inner = stack.iter().take_while(|name| has_inner_prefix(name.as_bytes())).count();
    stack.get(inner).filter(|name| inner > 0 && has_public_prefix(name.as_bytes()))
}

/// Empty if the file has no runtime, or has lost its symbols.
pub fn public_functions<'a>(elf: &'a Elf, file: &Loaded) -> Vec<Function<'a>> {
    if file.name().starts_with("libcudart") && may_be_in(elf) {
        return elf.functions(SHT_DYNSYM).filter(looks_public).collect();
    }
    if !elf.has(SHT_SYMTAB) || !may_be_in(elf) || !elf.names_contain(SHT_SYMTAB, b"cudaMalloc\0") {
        return Vec::new();
    }
    // The program may have a `cudaCheck` of its own, or even a static `cudaMalloc`. But the runtime is one section,
    // which starts and ends with inner functions.
    let mut functions: Vec<_> = elf.functions(SHT_SYMTAB).collect();
    functions.sort_unstable_by_key(|function| function.address);
    let runs = functions.split(|function| !is_inner(function) && !looks_public(function));
    let sections = runs.filter_map(|run| run.get(run.iter().position(is_inner)?..run.iter().rposition(is_inner)?));
    sections.flatten().copied().filter(looks_public).collect()
}

/// The soname of our runtime for the major version that has these functions.
pub fn soname(functions: &[Function]) -> Option<&'static CStr> {
    let has = |name| functions.iter().any(|function| function.name == name);
    VERSIONS.iter().find(|(marker, _)| has(*marker)).map(|(_, soname)| *soname)
}
