//! The files that are loaded into this process, and the functions in their symbol tables.

use std::cell::RefCell;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use memmap2::Mmap;
use object::NativeEndian;
use object::elf::{FileHeader64, SHT_DYNSYM, SHT_SYMTAB, STT_FUNC, SectionType};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};

type Header = FileHeader64<NativeEndian>;

/// The program or a shared library.
#[derive(PartialEq)]
pub struct Loaded {
    /// Empty for the program.
    path: PathBuf,
    bias: usize,
    program_headers: Vec<u8>,
}

impl Loaded {
    pub fn program() -> Option<Self> {
        Self::first(&|_, _| true)
    }

    pub fn all() -> Vec<Self> {
        let code = RefCell::new(Vec::new());
        Self::first(&|bias, header| {
            let is_code = header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_X != 0;
            code.borrow_mut().extend(is_code.then(|| bias.wrapping_add(header.p_vaddr as usize)));
            false
        });
        code.into_inner().into_iter().filter_map(Self::at).collect()
    }

    /// The file that holds `address`.
    pub fn at(address: usize) -> Option<Self> {
        Self::first(&|bias, header| {
            let offset = address.wrapping_sub(bias).wrapping_sub(header.p_vaddr as usize);
            header.p_type == libc::PT_LOAD && offset < header.p_memsz as usize
        })
    }

    /// The first, in the loader's order, that has such a segment.
    fn first(is_wanted: &dyn Fn(usize, &libc::Elf64_Phdr) -> bool) -> Option<Self> {
        type Search<'a> = (&'a dyn Fn(usize, &libc::Elf64_Phdr) -> bool, Option<Loaded>);

        unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _size: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description, with a C string and an array of the stated length in it,
            // and the last argument is the `Search` below.
            unsafe {
                let (info, (is_wanted, found)) = (&*info, &mut *search.cast::<Search>());
                let (bias, headers) =
                    (info.dlpi_addr as usize, std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()));
                if headers.iter().any(|header| is_wanted(bias, header)) {
                    let path = OsStr::from_bytes(CStr::from_ptr(info.dlpi_name).to_bytes()).into();
                    let bytes = std::slice::from_raw_parts(headers.as_ptr().cast::<u8>(), size_of_val(headers));
                    *found = Some(Loaded { path, bias, program_headers: bytes.to_vec() });
                }
                found.is_some().into()
            }
        }

        let mut search: Search = (is_wanted, None);
        // SAFETY: `visit` takes its last argument for a `Search`, and this one outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    pub fn is_program(&self) -> bool {
        self.path.as_os_str().is_empty()
    }

    pub fn path(&self) -> PathBuf {
        if self.is_program() { std::env::current_exe().unwrap_or_default() } else { self.path.clone() }
    }

    /// The last part of a library's path.
    pub fn name(&self) -> &str {
        self.path.file_name().and_then(OsStr::to_str).unwrap_or_default()
    }
}

/// A function, where it is loaded.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub name: &'a CStr,
    pub address: usize,
    pub size: usize,
}

/// A loaded file as it is on disk, since the loader leaves out the full symbol table.
pub struct Elf {
    bytes: Mmap,
    bias: usize,
}

impl Elf {
    /// `None` if the file cannot be read, or is no longer the one that was loaded.
    pub fn open(loaded: &Loaded) -> Option<Self> {
        let file = if loaded.is_program() { File::open("/proc/self/exe") } else { File::open(&loaded.path) };
        // SAFETY: the loader has mapped the same file, so the process already counts on it not being written.
        let bytes = unsafe { Mmap::map(&file.ok()?) }.ok()?;
        let headers = Header::parse(&*bytes).ok()?.program_headers(NativeEndian, &*bytes).ok()?;
        (object::bytes_of_slice(headers) == loaded.program_headers).then_some(Self { bytes, bias: loaded.bias })
    }

    fn sections(&self) -> Option<SectionTable<'_, Header>> {
        Header::parse(&*self.bytes).ok()?.sections(NativeEndian, &*self.bytes).ok()
    }

    /// The symbol table of that type, and the bytes of its names.
    fn table(&self, kind: SectionType) -> Option<(SymbolTable<'_, Header>, &[u8])> {
        let sections = self.sections()?;
        let table = sections.symbols(NativeEndian, &*self.bytes, kind).ok().filter(|table| !table.is_empty())?;
        let names = sections.section(table.string_section()).ok()?.data(NativeEndian, &*self.bytes).ok()?;
        Some((table, names))
    }

    pub fn has(&self, table: SectionType) -> bool {
        self.table(table).is_some()
    }

    /// Whether `text` is anywhere in the names of that table. This is much quicker than a look at each symbol.
    pub fn names_contain(&self, table: SectionType, text: &[u8]) -> bool {
        self.table(table).is_some_and(|(_, names)| {
            // SAFETY: both pointers come with their slices' lengths.
            !unsafe { libc::memmem(names.as_ptr().cast(), names.len(), text.as_ptr().cast(), text.len()) }.is_null()
        })
    }

    /// The functions that the file defines in that table.
    pub fn functions(&self, table: SectionType) -> impl Iterator<Item = Function<'_>> {
        self.table(table).into_iter().flat_map(move |(table, names)| {
            let defined = |symbol: &&object::elf::Sym64<NativeEndian>| {
                symbol.st_type() == STT_FUNC && !symbol.is_undefined(NativeEndian)
            };
            table.iter().filter(defined).filter_map(move |symbol| {
                Some(Function {
                    name: CStr::from_bytes_until_nul(names.get(symbol.st_name(NativeEndian) as usize..)?).ok()?,
                    address: self.bias.wrapping_add(symbol.st_value(NativeEndian) as usize),
                    size: symbol.st_size(NativeEndian) as usize,
                })
            })
        })
    }

    /// False if the file's code has no direct call or jump to `address`. Only that of x86-64 is searched.
    pub fn may_call(&self, address: usize) -> bool {
        const CALL: u8 = 0xe8;
        const JUMP: u8 = 0xe9;
        let text = self.sections().and_then(|sections| Some(sections.section_by_name(NativeEndian, b".text")?.1));
        let Some(text) = text.filter(|_| cfg!(target_arch = "x86_64")) else { return true };
        let start = self.bias.wrapping_add(text.sh_addr(NativeEndian) as usize);
        let mut instructions = text.data(NativeEndian, &*self.bytes).unwrap_or_default().windows(5).zip(start + 5..);
        instructions.any(|(bytes, next)| {
            matches!(*bytes, [CALL | JUMP, a, b, c, d]
                if next.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]) as isize) == address)
        })
    }

    /// The name of the function that holds `address`.
    pub fn function_at(&self, address: usize) -> Option<&CStr> {
        let mut all = self.functions(SHT_DYNSYM).chain(self.functions(SHT_SYMTAB));
        all.find(|function| address.wrapping_sub(function.address) < function.size).map(|function| function.name)
    }
}
