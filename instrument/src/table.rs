//! The site table: what the host must know to launch a checked module and to read its reports.
//!
//! A module carries its table in the variable [`TABLE_SYMBOL`], so that stored PTX is self-contained. The variable
//! holds two little-endian `u32`s, the ABI version and the length of what follows, then this file's types as JSON in
//! one size-prefixed LZ4 block. That is a stored format: add fields with defaults, and change none. Under every ABI the
//! version comes first, since it decides whether the module is instrumented again.

use ptxsan_abi::ABI_VERSION;
use ptxsan_abi::check::Bounds;
use serde::{Deserialize, Serialize};

use crate::{Checks, Error, Imports, ProvedEntry, SpecializedEntry};

/// The `.global` variable that holds a module's [`SiteTable`].
pub const TABLE_SYMBOL: &str = "__ptxsan_table";

/// The `.global` array of `u64` that holds the generic address of each of [`SiteTable::variables`]. A module that
/// has no variables lacks it.
pub const ADDRESSES_SYMBOL: &str = "__ptxsan_addresses";

/// All that the instrumenter knows of a module.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SiteTable {
    /// How the module is checked.
    pub checks: Checks,
    /// Whether its threads go on after a fault.
    pub recover: bool,
    /// Its kernels, under their own names.
    pub kernels: Vec<Kernel>,
    /// The symbols that reports refer to by index.
    pub symbols: Vec<Symbol>,
    /// The indices of the symbols that the host must enter in the shadow: the `.global` variables.
    pub variables: Vec<u32>,
    /// The variables that it takes from the program's image, if it is a [part](crate::Split) of that.
    #[serde(default, skip_serializing_if = "Imports::is_empty")]
    pub imports: Imports,
    /// Whether its checks need the [tables of descriptors](ptxsan_abi::descriptors).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_descriptors: bool,
    pub(crate) sites: Vec<Site>,
    pub(crate) functions: Vec<Function>,
    pub(crate) places: Vec<InlinedFrame>,
    pub(crate) strings: Vec<String>,
}

/// A kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    /// Its symbol.
    pub name: String,
    /// Its parameters.
    pub params: Vec<Param>,
    /// A faster entry with the same behaviour.
    pub direct: Option<DirectEntry>,
    /// One that is faster still, for the launches that satisfy its proof.
    pub proved: Option<ProvedEntry>,
    /// The symbol of its entry that has no check, if any. The kernel as it came can stand in for that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub plain_entry: Option<String>,
    /// Whether its own entry is held to [`FOR_ANY_GRID`](crate::FOR_ANY_GRID) registers. Only a part says so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allows_any_grid: bool,
    /// Why parts of it are unchecked; empty when all of it is checked.
    pub gaps: Vec<String>,
    /// The pointers among its parameters that it dereferences.
    pub touches: Vec<crate::Touch>,
    /// Whether it also dereferences pointers that it loads from memory.
    #[serde(default)]
    pub loads_pointers: bool,
    /// Whether it may call `malloc` or `free` through the runtime.
    pub uses_heap: bool,
    /// What it may do with flags.
    #[serde(default)]
    pub flags: crate::Flags,
    /// For a kernel whose stack the driver cannot size, what checks make of the limit that it needs.
    #[serde(default)]
    pub stack_growth: Option<StackGrowth>,
}

/// A stack of `n` bytes without checks takes at most `n * factor + bytes` with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackGrowth {
    /// For the frames that may recur.
    pub factor: u64,
    /// For the others, and the runtime's.
    pub bytes: u64,
}

/// A kernel's parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    /// The PTX type of an element, with no dot: `u64`, `f32`, or `b8` for a struct.
    pub ty: String,
    /// Its offset in the parameter block.
    pub offset: u64,
    /// Its size in bytes.
    pub size: u64,
}

/// A copy of a kernel that takes one more parameter, from [`DirectEntry::fill`], and so needs no shadow lookup.
///
/// The bounds are right for one launch, so a graph needs them checked before each replay. The host gives it the function
/// attributes that the kernel was given. Its registers may be many, so the host must fall back on the kernel itself
/// for a block above its `MAX_THREADS_PER_BLOCK`, or a cooperative grid that it cannot hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DirectEntry {
    /// Its symbol.
    pub name: String,
    /// The offset of the added parameter in the parameter block.
    pub offset: u64,
    pub(crate) windows: Vec<Window>,
    /// A copy of it that is quicker to compile, for the launches that allow it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub specialized: Option<Box<SpecializedEntry>>,
}

/// A pair of limits for the inline checks: they pass an address `a` when `a + first .. a + end` is in the allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Window {
    /// The parameter that holds the pointer, and the pointer's offset in it.
    pub param: u32,
    pub field: u32,
    pub first: i64,
    pub end: i64,
    /// The checks count on the pointer being a multiple of this.
    pub alignment: u64,
}

impl DirectEntry {
    /// The most `u64`s that the added parameter has.
    pub const MAX_WORDS: usize = 256;

    /// The size of the added parameter, in `u64`s.
    pub fn words(&self) -> usize {
        2 + 2 * self.windows.len()
    }

    /// Writes the added parameter into the first [`DirectEntry::words`] of `out`.
    ///
    /// Reports echo `launch`. `pointer(param, offset)` reads 8 bytes of an argument. `allocation(address)` gives the
    /// base and size of the live allocation that holds the address, in its bytes or its redzones. A freed
    /// allocation must give `None`. That is only slower, except in a [`SpecializedEntry`], which must then not be launched.
    pub fn fill(
        &self,
        launch: u64,
        pointer: impl Fn(usize, usize) -> u64,
        mut allocation: impl FnMut(u64) -> Option<(u64, u64)>,
        out: &mut [u64],
    ) {
        out[..2].copy_from_slice(&[launch, 0]);
        for (window, limits) in self.windows.iter().zip(out[2..].chunks_exact_mut(2)) {
            let root = pointer(window.param as usize, window.field as usize);
            let bounds = allocation(root)
                .filter(|_| root.is_multiple_of(window.alignment))
                .map_or(Bounds::EMPTY, |(base, size)| Bounds { start: base as i64, end: (base + size) as i64 });
            limits[0] = bounds.start.wrapping_sub(window.first) as u64;
            limits[1] = bounds.end.wrapping_sub(window.end) as u64;
        }
    }
}

/// A variable with bounds of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Symbol {
    /// Its name in the PTX, often mangled.
    pub name: String,
    /// What it is.
    pub kind: SymbolKind,
    /// Its size; 0 for dynamic shared memory.
    pub size: u64,
}

/// Where a [`Symbol`] lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SymbolKind {
    /// A `__device__` or `__managed__` variable.
    Global,
    /// A static shared array.
    Shared,
    /// The launch's dynamic shared memory.
    DynamicShared,
    /// A function's local frame, an array in it, or an argument that it was passed by value. Its name is the compiler's.
    Local,
    /// An array in a local frame that debug data names.
    LocalVariable,
    /// A `__constant__` variable, or a kernel's parameter.
    Const,
}

/// One access in the source. The copies that unrolling made of it share a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Site {
    pub function: u32,
    pub place: u32,
    /// The kernel parameter through which it reaches its memory.
    pub param: Option<u32>,
    /// The symbol that its address comes from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symbol: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Function {
    /// An index into the strings.
    pub name: u32,
    pub is_kernel: bool,
    /// In rising order of `first_call_path`.
    pub callers: Vec<Caller>,
}

/// A call, which adds `first_call_path` to its own function's call path to make the callee's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Caller {
    #[serde(rename = "first_trail")]
    pub first_call_path: u64,
    pub function: u32,
    pub place: u32,
}

/// A frame, and the earlier place at which it was inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct InlinedFrame {
    /// Indices into the strings.
    pub function: u32,
    pub file: Option<u32>,
    /// With no file, the line of the PTX.
    pub line: u32,
    pub column: u32,
    pub inlined_at: Option<u32>,
}

/// One level of a device stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    /// The function's symbol, often mangled.
    pub function: &'a str,
    /// `None` without line information.
    pub file: Option<&'a str>,
    /// The line in `file`; with no file, the line of the PTX that was given to the instrumenter.
    pub line: u32,
    /// From 1, or 0.
    pub column: u32,
}

/// Where a report comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stack<'a> {
    /// Innermost first, inlined frames and callers included. Empty for an unknown site.
    pub frames: Vec<Frame<'a>>,
    /// The kernel's symbol; `None` behind an indirect or mutually recursive call.
    pub kernel: Option<&'a str>,
    /// The kernel parameter from which the address was derived.
    pub param: Option<u32>,
}

impl SiteTable {
    /// Reads the content of [`TABLE_SYMBOL`].
    pub fn decode(bytes: &[u8]) -> Result<Self, Error> {
        let damaged = |cause: &dyn ToString| Error::DamagedTable(cause.to_string());
        let (header, rest) = bytes.split_first_chunk::<8>().ok_or_else(|| damaged(&"it has no header"))?;
        let [version, length]: [u32; 2] = bytemuck::pod_read_unaligned(header);
        if version != ABI_VERSION {
            return Err(Error::OtherAbi(version));
        }
        let block = rest.get(..length as usize).ok_or_else(|| damaged(&"it is cut short"))?;
        let (size, block) = lz4_flex::block::uncompressed_size(block).map_err(|cause| damaged(&cause))?;
        // LZ4 cannot expand a block further than this, so a lying size allocates nothing.
        let json = lz4_flex::decompress(block, size.min(block.len() * 255)).map_err(|cause| damaged(&cause))?;
        let table: Self = serde_json::from_slice(&json).map_err(|cause| damaged(&cause))?;
        if table.is_consistent() { Ok(table) } else { Err(damaged(&"its parts do not fit together")) }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let json = serde_json::to_vec(self).expect("the table has no maps and no floats");
        let block = lz4_flex::compress_prepend_size(&json);
        [bytemuck::bytes_of(&[ABI_VERSION, block.len() as u32]), &block].concat()
    }

    /// Whether what the host does with the table stays inside it, and inside a kernel's arguments.
    fn is_consistent(&self) -> bool {
        let fits = |kernel: &Kernel, direct: &DirectEntry| {
            let holds = |window: &Window| {
                kernel.params.get(window.param as usize).is_some_and(|param| u64::from(window.field) + 8 <= param.size)
            };
            let mut forms = std::iter::once(direct).chain(direct.specialized.iter().map(|it| &it.entry));
            forms.all(|form| form.words() <= DirectEntry::MAX_WORDS && form.windows.iter().all(holds))
        };
        let is_sound = |kernel: &Kernel, proved: &ProvedEntry| {
            fits(kernel, &proved.entry) && proved.proof.is_consistent(&kernel.params)
        };
        self.variables.iter().all(|&index| (index as usize) < self.symbols.len())
            && self.kernels.iter().all(|kernel| kernel.direct.iter().all(|direct| fits(kernel, direct)))
            && self.kernels.iter().all(|kernel| kernel.proved.iter().all(|proved| is_sound(kernel, proved)))
    }

    /// The symbols of its [`variables`](Self::variables).
    pub fn variable_symbols(&self) -> impl Iterator<Item = &Symbol> {
        self.variables.iter().map(|&index| &self.symbols[index as usize])
    }

    /// The variable that the address at a report's site comes from.
    pub fn symbol_at(&self, site: u32) -> Option<&Symbol> {
        self.symbols.get(self.sites.get((site as usize).wrapping_sub(1))?.symbol? as usize)
    }

    /// The stack of a report's site and call path.
    pub fn stack(&self, site: u32, mut call_path: u64) -> Stack<'_> {
        let mut stack = Stack::default();
        let Some(site) = self.sites.get((site as usize).wrapping_sub(1)) else { return stack };
        stack.param = site.param;
        let (mut function, mut place) = (site.function, site.place);
        // A call path passes through no function twice.
        for _ in 0..self.functions.len() {
            stack.frames.extend(self.frames(place));
            let Some(current) = self.functions.get(function as usize) else { break };
            if current.is_kernel {
                stack.kernel = self.string(current.name);
            }
            let Some(caller) = current.callers.iter().rfind(|caller| caller.first_call_path <= call_path) else {
                break;
            };
            (function, place, call_path) = (caller.function, caller.place, call_path - caller.first_call_path);
        }
        stack
    }

    /// The frames of one place, innermost first.
    fn frames(&self, place: u32) -> impl Iterator<Item = Frame<'_>> {
        let outer = |&inner: &u32| self.places.get(inner as usize)?.inlined_at.filter(|&outer| outer < inner);
        std::iter::successors(Some(place), outer).filter_map(|place| {
            let InlinedFrame { function, file, line, column, .. } = *self.places.get(place as usize)?;
            Some(Frame {
                function: self.string(function)?,
                file: file.and_then(|file| self.string(file)),
                line,
                column,
            })
        })
    }

    fn string(&self, index: u32) -> Option<&str> {
        self.strings.get(index as usize).map(String::as_str)
    }
}
