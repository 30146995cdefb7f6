//! A kernel's faster entries, and which of them a launch can take.
//!
//! The *direct* entry takes the bounds of its pointer arguments as one more parameter. The *proved* entry also lacks
//! the checks that the launch's arguments prove needless.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use ptxsan_driver::{CUdevice_attribute, CUfunction, CUfunction_attribute};
use ptxsan_instrument::{DirectEntry, Prover};

use super::{Arguments, Kernel, Launch};
use crate::context::{Context, Entered};
use crate::error::{DriverCall, Result};

/// The loaded form of a [`DirectEntry`].
#[derive(Debug)]
struct Loaded {
    function: CUfunction,
    most_threads: u32,
    most_shared: AtomicU32,
    occupancy: Mutex<Option<Occupancy>>,
}

/// How many blocks the device holds at once, for the last shape that was asked about.
#[derive(Clone, Copy, Debug)]
struct Occupancy {
    /// A block's threads and dynamic shared memory.
    shape: (u32, u32),
    of_kernel: u64,
    of_entry: u64,
}

#[derive(Debug)]
pub(crate) struct Entries {
    direct: Option<Loaded>,
    proved: Option<(Loaded, Mutex<Prover>)>,
    are_disabled: AtomicBool,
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
                occupancy: Mutex::default(),
            })
        };
        let proved = kernel.proved.as_ref();
        Ok(Self {
            direct: kernel.direct.as_ref().map(load).transpose()?,
            proved: proved
                .map(|it| load(&it.entry).map(|loaded| (loaded, Prover::new(&it.proof).into())))
                .transpose()?,
            are_disabled: false.into(),
        })
    }
}

impl Kernel {
    /// Launches it only under its own name from now on. Call this when the program sets a function attribute that
    /// changes what a launch does, such as a cluster's shape. The limit on shared memory is carried over anyway.
    pub fn forgo_direct_entry(&self) {
        self.entries.are_disabled.store(true, Ordering::Relaxed);
    }

    /// The symbol of a function that [`Sanitizer::launch`](crate::Sanitizer::launch) has launched for it.
    pub fn symbol_of(&self, function: CUfunction) -> &str {
        let (entries, described) = (&self.entries, self.described());
        let direct = entries.direct.as_ref().zip(described.direct.as_ref());
        let proved = entries.proved.as_ref().zip(described.proved.as_ref()).map(|(own, it)| (&own.0, &it.entry));
        let found = direct.into_iter().chain(proved).find(|(loaded, _)| loaded.function == function);
        found.map_or(self.symbol(), |(_, entry)| &entry.name)
    }
}

impl<'a> Launch<'a> {
    /// The kernel's direct entry, if the launch can take it. A launch that is being captured cannot.
    pub(crate) fn direct_entry(&self, context: &Context, arguments: Arguments) -> Option<Chosen<'a>> {
        let (loaded, entry) = self.kernel.entries.direct.as_ref().zip(self.kernel.described().direct.as_ref())?;
        let can_take = arguments.are_known() && self.fits(context, loaded);
        can_take.then_some(Chosen { function: loaded.function, entry, is_proved: false })
    }

    /// The proved entry, if a launch that can take the direct one can take this too, given these `bounds`.
    pub(crate) fn proved_entry(
        &self,
        context: &Context,
        arguments: Arguments,
        bounds: impl FnMut(u64) -> Option<(u64, u64)>,
    ) -> Option<Chosen<'a>> {
        let kernel = self.kernel;
        let ((loaded, prover), proved) = kernel.entries.proved.as_ref().zip(kernel.described().proved.as_ref())?;
        let read = |param, offset, bytes: &mut [u8]| _ = arguments.read(param, offset, bytes);
        let holds = self.fits(context, loaded) && prover.lock().proves(&proved.proof, self.shape(), read, bounds);
        holds.then_some(Chosen { function: loaded.function, entry: &proved.entry, is_proved: true })
    }

    /// Whether the driver would run this entry as it runs the kernel itself.
    fn fits(&self, context: &Context, entry: &Loaded) -> bool {
        let threads = self.block.into_iter().fold(1, u32::saturating_mul);
        !self.kernel.entries.are_disabled.load(Ordering::Relaxed)
            && threads <= entry.most_threads
            && (self.shared <= entry.most_shared.load(Ordering::Relaxed)
                || entry.copy_shared_limit(context, self.kernel).is_ok_and(|limit| self.shared <= limit))
            && entry.occupancy(context, self.kernel, (threads, self.shared)).is_ok_and(|it| self.stays_resident(it))
    }

    /// Blocks may wait for each other wherever an occupancy query has told the program that all of them fit at once.
    fn stays_resident(&self, Occupancy { of_kernel, of_entry, .. }: Occupancy) -> bool {
        let blocks = self.grid.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        of_entry >= of_kernel || !self.cooperative && !(of_entry + 1..=of_kernel).contains(&blocks)
    }
}

impl Loaded {
    fn occupancy(&self, context: &Context, kernel: &Kernel, shape: (u32, u32)) -> Result<Occupancy> {
        let known = &mut *self.occupancy.lock();
        if let Some(known) = known.filter(|known| known.shape == shape) {
            return Ok(known);
        }
        let entered = context.enter()?;
        let multiprocessors = entered.attribute(CUdevice_attribute::MULTIPROCESSOR_COUNT)? as u64;
        let resident = |function| {
            let (driver, mut blocks, (threads, shared)) = (entered.driver(), 0, shape);
            // SAFETY: the function is loaded, and the result is valid for a write.
            unsafe {
                driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &mut blocks,
                    function,
                    threads as i32,
                    shared as usize,
                )
            }
            .of("cuOccupancyMaxActiveBlocksPerMultiprocessor")
            .map(|()| blocks as u64 * multiprocessors)
        };
        Ok(*known.insert(Occupancy {
            shape,
            of_kernel: resident(kernel.function)?,
            of_entry: resident(self.function)?,
        }))
    }

    /// Gives the entry the limit on dynamic shared memory that the program has set for the kernel.
    fn copy_shared_limit(&self, context: &Context, kernel: &Kernel) -> Result<u32> {
        let (entered, attribute) = (context.enter()?, CUfunction_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES);
        let limit = entered.function_attribute(kernel.function, attribute)?;
        // SAFETY: the function is loaded.
        unsafe { entered.driver().cuFuncSetAttribute(self.function, attribute, limit as i32) }
            .of("cuFuncSetAttribute")?;
        self.most_shared.store(limit, Ordering::Relaxed);
        Ok(limit)
    }
}
