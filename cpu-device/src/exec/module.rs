//! A loaded module: its variables, placed in device memory, and its kernels.

use super::{AddressSpace, Environment, Fault, FaultKind, Launch};

/// Why a module did not load.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LoadError {
    /// The text is not valid PTX. The message names the line.
    #[error("{0}")]
    Invalid(String),
    /// The caller's allocator gave no storage.
    #[error("no memory for the module's variables")]
    OutOfMemory,
}

/// The kinds of memory that a module's variables live in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// `.global`
    Global,
    /// `.const`
    Const,
    /// `.global .attribute(.managed)`, which the host must be able to reach at the same address.
    Managed,
}

/// A `.global` or `.const` variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Variable {
    /// Its device address.
    pub address: u64,
    /// Its size in bytes.
    pub size: u64,
    /// What it lives in.
    pub storage: Storage,
}

/// Where a kernel's parameter lies in the parameter block.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Parameter {
    /// Bytes from the start of the block.
    pub offset: u32,
    /// Its size in bytes.
    pub size: u32,
}

/// An entry point, and what a launch of it must respect.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Kernel {
    /// As the PTX spells it.
    pub name: String,
    /// In order of declaration.
    pub parameters: Vec<Parameter>,
    /// Bytes of the static shared variables that it can reach.
    pub static_shared: u32,
    /// Bytes of local memory a thread needs, recursion and `alloca` aside.
    pub local_size: u32,
    /// `.maxntid`: the product bounds the block's size.
    pub max_threads: Option<[u32; 3]>,
    /// `.reqntid`: the only block shape allowed.
    pub required_threads: Option<[u32; 3]>,
    /// `.maxnreg`
    pub max_registers: Option<u32>,
    pub(super) function: usize,
}

impl Kernel {
    /// Bytes in the parameter block.
    pub fn parameter_size(&self) -> u32 {
        self.parameters.last().map_or(0, |last| last.offset + last.size)
    }
}

/// PTX made ready to run.
pub struct Module {
    kernels: Vec<Kernel>,
}

impl Module {
    /// Parses `text`, and places and initializes its variables.
    ///
    /// `allocate(storage, size, alignment)` is called at most once for each kind of storage. It gives the address of
    /// zeroed bytes, mapped in `memory`, which the caller frees after the module.
    pub fn load(
        _text: &str,
        _memory: &AddressSpace,
        _allocate: &mut dyn FnMut(Storage, u64, u64) -> Option<u64>,
    ) -> Result<Self, LoadError> {
        Err(LoadError::Invalid("the CPU device cannot load PTX yet".into()))
    }

    /// Every entry point, in the order of the text.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The index in [`Self::kernels`] of the one with this name.
    pub fn find_kernel(&self, name: &str) -> Option<usize> {
        self.kernels.iter().position(|kernel| kernel.name == name)
    }

    /// The module-level `.global` or `.const` variable with this name.
    pub fn variable(&self, _name: &str) -> Option<Variable> {
        None
    }

    /// The number in `.target sm_NN`.
    pub fn target(&self) -> u32 {
        0
    }

    /// Runs `self.kernels()[kernel]` to its end. Gives the instructions issued, once for each active thread.
    pub fn launch(
        &self,
        kernel: usize,
        _launch: &Launch<'_>,
        _environment: &dyn Environment,
    ) -> Result<u64, Box<Fault>> {
        let function = self.kernels[kernel].name.clone();
        let kind = FaultKind::Unsupported(".entry".into());
        Err(Box::new(Fault { kind, function, line: 0, block: [0; 3], thread: [0; 3], executed: 0 }))
    }
}
