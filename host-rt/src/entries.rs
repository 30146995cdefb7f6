//! A kernel's faster entries, and which of them a launch can take.

use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use ptxsan_driver::{CUfunction, CUfunction_attribute};
use ptxsan_instrument::{DirectEntry, Prover, Shape};

use crate::{DriverCall, Entered, Kernel, Launch, Result, Sanitizer};

/// The loaded form of a [`DirectEntry`].
#[derive(Debug)]
struct Loaded {
    function: CUfunction,
    most_threads: u32,
    most_shared: AtomicU32,
}

#[derive(Debug)]
pub(crate) struct Entries {
    direct: Option<Loaded>,
    proved: Option<(Loaded, Mutex<Prover>)>,
    are_forgone: AtomicBool,
}

/// The entry that a launch takes, if not the kernel itself.
pub(crate) struct Chosen<'a> {
    pub function: CUfunction,
    pub entry: &'a DirectEntry,
    pub is_proved: bool,
}

impl Entries {
    /// `find` looks a function of the kernel's module up.
    pub fn load(
        entered: &Entered,
        kernel: &ptxsan_instrument::Kernel,
        find: impl Fn(&str) -> Result<CUfunction>,
    ) -> Result<Self> {
        let load = |entry: &DirectEntry| -> Result<Loaded> {
            let function = find(&entry.name)?;
            let attribute = |attribute| entered.function_attribute(function, attribute);
            Ok(Loaded {
                function,
                most_threads: attribute(CUfunction_attribute::MAX_THREADS_PER_BLOCK)?,
                most_shared: attribute(CUfunction_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES)?.into(),
            })
        };
        let proved = kernel.proved.as_ref();
        Ok(Self {
            direct: kernel.direct.as_ref().map(load).transpose()?,
            proved: proved
                .map(|it| load(&it.entry).map(|loaded| (loaded, Prover::new(&it.proof).into())))
                .transpose()?,
            are_forgone: false.into(),
        })
    }
}

impl Kernel {
    /// Launches it only under its own name from now on. Call this when the program sets a function attribute that
    /// changes what a launch does, such as a cluster's shape. The limit on shared memory is carried over anyway.
    pub fn forgo_direct_entry(&self) {
        self.entries.are_forgone.store(true, Ordering::Relaxed);
    }

    /// The symbol of a function that [`Sanitizer::launch`] has launched for it.
    pub fn symbol_of(&self, function: CUfunction) -> &str {
        let (entries, described) = (&self.entries, self.described());
        let direct = entries.direct.as_ref().zip(described.direct.as_ref());
        let proved = entries.proved.as_ref().zip(described.proved.as_ref()).map(|(own, it)| (&own.0, &it.entry));
        let found = direct.into_iter().chain(proved).find(|(loaded, _)| loaded.function == function);
        found.map_or(self.symbol(), |(_, entry)| &entry.name)
    }
}

/// Copies `bytes` from an argument.
///
/// # Safety
/// `params` is as `cuLaunchKernel` takes it, and the bytes lie within that parameter.
pub(crate) unsafe fn read_argument(params: *mut *mut c_void, param: usize, offset: usize, bytes: &mut [u8]) {
    // SAFETY: as the caller promises.
    unsafe { params.add(param).read().cast::<u8>().add(offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
}

impl Sanitizer {
    /// The kernel's direct entry, if an uncaptured `launch` can take it.
    pub(crate) fn direct_entry<'a>(&self, launch: &Launch<'a>) -> Option<Chosen<'a>> {
        let (loaded, entry) = launch.kernel.entries.direct.as_ref().zip(launch.kernel.described().direct.as_ref())?;
        self.suits(loaded, launch).then_some(Chosen { function: loaded.function, entry, is_proved: false })
    }

    /// Its proved entry, if the launch can take that too, given these `bounds` of its pointers.
    ///
    /// # Safety
    /// As for [`Sanitizer::launch`].
    pub(crate) unsafe fn proved_entry<'a>(
        &self,
        launch: &Launch<'a>,
        bounds: impl FnMut(u64) -> Option<(u64, u64)>,
    ) -> Option<Chosen<'a>> {
        let Launch { kernel, grid, block, shared, params, .. } = *launch;
        let ((loaded, prover), proved) = kernel.entries.proved.as_ref().zip(kernel.described().proved.as_ref())?;
        // SAFETY: a launch that suits has its arguments, and what the table's proof reads lies within them.
        let read = |param, offset, bytes: &mut [u8]| unsafe { read_argument(params, param, offset, bytes) };
        let holds = self.suits(loaded, launch)
            && prover.lock().proves(&proved.proof, Shape { grid, block, shared }, read, bounds);
        holds.then_some(Chosen { function: loaded.function, entry: &proved.entry, is_proved: true })
    }

    fn suits(&self, entry: &Loaded, launch: &Launch) -> bool {
        let threads = launch.block.into_iter().fold(1, u32::saturating_mul);
        !launch.cooperative
            && (!launch.params.is_null() || launch.kernel.params().is_empty())
            && !launch.kernel.entries.are_forgone.load(Ordering::Relaxed)
            && threads <= entry.most_threads
            && (launch.shared <= entry.most_shared.load(Ordering::Relaxed)
                || self.copy_shared_limit(launch.kernel, entry).is_ok_and(|limit| launch.shared <= limit))
    }

    fn copy_shared_limit(&self, kernel: &Kernel, entry: &Loaded) -> Result<u32> {
        let (entered, attribute) = (self.context.enter()?, CUfunction_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES);
        let limit = entered.function_attribute(kernel.function, attribute)?;
        // SAFETY: the function is loaded.
        unsafe { entered.driver().cuFuncSetAttribute(entry.function, attribute, limit as i32) }
            .of("cuFuncSetAttribute")?;
        entry.most_shared.store(limit, Ordering::Relaxed);
        Ok(limit)
    }
}
