//! How an allocator declares its pieces, to a [`Device`] or to `ptxsan run`.

use std::ffi::{c_char, c_int, c_void};
use std::sync::LazyLock;

use ptxsan_host_rt::{Declaration, Stack};

use crate::{Device, Result};

/// The function that `include/ptxsan.h` calls too.
type Declare = unsafe extern "C" fn(c_int, u64, u64);

static UNDER_RUN: LazyLock<Option<Declare>> = LazyLock::new(|| {
    unsafe extern "C" {
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<Declare>;
    }
    // SAFETY: null stands for all loaded libraries, and a function of this name has that signature.
    unsafe { dlsym(std::ptr::null_mut(), c"__ptxsan_declare".as_ptr()) }
});

/// Tells ptxsan how an allocator divides its blocks, so that each piece gets bounds and a lifetime of its own.
///
/// Memory that ptxsan does not know is ignored. Freeing a block forgets its pieces.
///
/// ```no_run
/// # fn main() -> ptxsan::Result<()> {
/// let device = ptxsan::Device::open(&ptxsan::Options::default())?;
/// let block = device.alloc::<u8>(4096)?;
/// let pool = ptxsan::Pool::of(&device);
/// pool.poison(block.address(), 4096)?;
/// pool.alloc(block.address(), 100)?;
/// pool.free(block.address())?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Pool(Option<Device>);

impl Pool {
    /// For memory that `device` has allocated or registered.
    pub fn of(device: &Device) -> Self {
        Self(Some(device.clone()))
    }

    /// For a program that calls CUDA itself. Under `ptxsan run` the declarations reach the command, which reports a
    /// bad free. Anywhere else they do nothing. None returns an error.
    pub const fn under_run() -> Self {
        Self(None)
    }

    /// These bytes are a piece that the pool has handed out. Inside a live piece, they are a piece of that one.
    #[track_caller]
    #[inline(never)]
    pub fn alloc(&self, address: u64, size: u64) -> Result<()> {
        self.declare(address, Declaration::Alloc(size))
    }

    /// The piece that starts here is free. A double or invalid free is [`Error::Reported`](crate::Error::Reported).
    #[track_caller]
    #[inline(never)]
    pub fn free(&self, address: u64) -> Result<()> {
        self.declare(address, Declaration::Free)
    }

    /// These bytes may not be used. Poison a new block, so that a use of what was never handed out is found.
    #[track_caller]
    #[inline(never)]
    pub fn poison(&self, address: u64, size: u64) -> Result<()> {
        self.declare(address, Declaration::Poison(size))
    }

    /// These bytes may be used again.
    #[track_caller]
    #[inline(never)]
    pub fn unpoison(&self, address: u64, size: u64) -> Result<()> {
        self.declare(address, Declaration::Unpoison(size))
    }

    /// Every piece inside these bytes is free, and the rest is poisoned: an arena starts over.
    #[track_caller]
    #[inline(never)]
    pub fn reset(&self, address: u64, size: u64) -> Result<()> {
        self.declare(address, Declaration::Reset(size))
    }

    #[track_caller]
    fn declare(&self, address: u64, declaration: Declaration) -> Result<()> {
        if let Some(device) = &self.0 {
            return device.runtime().pools.declare(address, &declaration, &Stack::capture_with_caller());
        }
        if let Some((declare, (code, size))) = UNDER_RUN.zip(declaration.code()) {
            // SAFETY: the function takes any numbers.
            unsafe { declare(code, address, size) };
        }
        Ok(())
    }
}
