//! A kernel's entries, and which of them a launch can take.
//!
//! The *own* entry serves every launch. The *direct* entry takes the bounds of its pointer arguments as one more
//! parameter. The *proved* entry also lacks the checks that the launch's arguments prove needless. Either may
//! have a *specialized* copy, for launches in which no access can rightly leave its pointer's allocation.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use ptxsan_driver::{CUdevice_attribute, CUfunction, CUfunction_attribute};
use ptxsan_instrument::{DirectEntry, Prover, Shape};

use super::{Kernel, Request};
use crate::context::Context;
use crate::error::{DriverCall, Error, Result};

/// Those that a program can set.
const SETTINGS: [CUfunction_attribute; 7] = [
    CUfunction_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CUfunction_attribute::PREFERRED_SHARED_MEMORY_CARVEOUT,
    CUfunction_attribute::NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    CUfunction_attribute::REQUIRED_CLUSTER_WIDTH,
    CUfunction_attribute::REQUIRED_CLUSTER_HEIGHT,
    CUfunction_attribute::REQUIRED_CLUSTER_DEPTH,
    CUfunction_attribute::CLUSTER_SCHEDULING_POLICY_PREFERENCE,
];

/// An entry that the driver has.
#[derive(Debug)]
struct Loaded {
    function: CUfunction,
    most_threads: u32,
    most_shared: AtomicU32,
    /// The value of [`Entries::changes`] when it was last given the kernel's attributes.
    copied_at: AtomicU32,
    occupancy: Mutex<Option<Occupancy>>,
}

/// How many blocks the device holds at once, for the last shape that was asked about.
#[derive(Clone, Copy, Debug)]
struct Occupancy {
    /// A block's threads and dynamic shared memory, and the function that stood for the kernel.
    question: (u32, u32, CUfunction),
    of_kernel: u64,
    of_entry: u64,
}

/// Filled when the entry is first needed.
type Slot = OnceLock<Result<Loaded>>;

/// Those of a [`DirectEntry`].
#[derive(Debug, Default)]
struct Slots {
    general: Slot,
    specialized: Slot,
}

#[derive(Debug, Default)]
pub(crate) struct Entries {
    own: Slot,
    direct: Slots,
    proved: Slots,
    /// Whether every launch must now do with the entries that are loaded.
    are_complete: AtomicBool,
    prover: OnceLock<Mutex<Prover>>,
    /// How often the program has set an attribute.
    changes: AtomicU32,
}

/// The entry that a launch takes, if not the own one.
#[derive(Clone, Copy)]
pub(crate) struct Chosen<'a> {
    pub function: CUfunction,
    pub entry: &'a DirectEntry,
    pub is_proved: bool,
    is_specialized: bool,
}

impl Kernel {
    /// Call it when the program has set a function attribute, so that the entries get it too.
    pub fn note_attribute(&self) {
        self.entries.changes.fetch_add(1, Ordering::Release);
    }

    /// The symbol of a function that [`Sanitizer::launch`](crate::Sanitizer::launch) has launched for it.
    pub fn symbol_of(&self, function: CUfunction) -> &str {
        let is_it = |slot: &Slot| matches!(slot.get(), Some(Ok(loaded)) if loaded.function == function);
        let mut entries = self.faster_entries().flat_map(|(slots, entry)| {
            let specialized = entry.specialized.iter().map(|it| (&slots.specialized, &it.entry));
            specialized.chain([(&slots.general, entry)])
        });
        entries.find(|(slot, _)| is_it(slot)).map_or(self.symbol(), |(_, entry)| &entry.name)
    }

    fn faster_entries(&self) -> impl Iterator<Item = (&Slots, &DirectEntry)> {
        let (entries, described) = (&self.entries, self.described());
        let direct = described.direct.iter().map(|entry| (&entries.direct, entry));
        direct.chain(described.proved.iter().map(|proved| (&entries.proved, &proved.entry)))
    }
}

/// Finds the entries of a kernel. It loads only those that it gives, or must ask the driver about.
pub(crate) struct Chooser<'a, F> {
    pub kernel: &'a Kernel,
    pub context: &'a Context,
    /// Has the driver load the entry with this name.
    pub find: F,
}

impl<'a, F: Fn(&str) -> Result<CUfunction>> Chooser<'a, F> {
    /// Loads the entries that serve every launch, and from then on no other. One that the driver refuses is never chosen.
    pub fn load_all(&self) {
        self.kernel.entries.are_complete.store(true, Ordering::SeqCst);
        let _ = self.own();
        self.kernel.faster_entries().for_each(|(slots, entry)| _ = self.load(&slots.general, &entry.name));
    }

    pub fn own(&self) -> Result<CUfunction, &'a Error> {
        let loaded = self.load(&self.kernel.entries.own, self.kernel.symbol())?;
        // If that fails, the driver refuses the launch that needs the attribute.
        let _ = self.follow_attributes(loaded);
        Ok(loaded.function)
    }

    /// The proved entry or else the direct one, if the launch can take either.
    pub fn fastest(&self, request: &Request) -> Option<Chosen<'a>> {
        self.proved(request).or_else(|| self.direct(request))
    }

    /// Writes the added parameter of the entry that was `chosen` for the launch with this `id`, and gives the entry to launch.
    /// That is another if a specialized one lacks bounds after all, as when another thread has freed an argument since.
    pub fn fill(&self, chosen: Chosen<'a>, id: u64, request: &Request, words: &mut [u64]) -> Option<Chosen<'a>> {
        let pointer = |param, field| request.arguments.word(param, field).unwrap_or_default();
        let mut is_bounded = true;
        let bounds = |pointer| {
            let found = request.objects.bounds(pointer);
            is_bounded &= found.is_some();
            found
        };
        chosen.entry.fill(id, pointer, bounds, words);
        if is_bounded || !chosen.is_specialized {
            return Some(chosen);
        }
        let general = Request { may_specialize: false, ..*request };
        self.fill(self.fastest(&general)?, id, &general, words)
    }

    pub fn direct(&self, request: &Request) -> Option<Chosen<'a>> {
        self.form_of(&self.kernel.entries.direct, self.kernel.described().direct.as_ref()?, request)
    }

    fn proved(&self, request: &Request) -> Option<Chosen<'a>> {
        let (entries, proved) = (&self.kernel.entries, self.kernel.described().proved.as_ref()?);
        let prover = entries.prover.get_or_init(|| Prover::new(&proved.proof).into());
        let bounds = |address| request.objects.bounds(address);
        let holds = prover.lock().proves(&proved.proof, request.shape, request.arguments.reader(), bounds);
        let chosen = holds.then(|| self.form_of(&entries.proved, &proved.entry, request))??;
        Some(Chosen { is_proved: true, ..chosen })
    }

    /// The specialized copy of an entry where the launch allows it, and else the entry.
    fn form_of(&self, slots: &'a Slots, general: &'a DirectEntry, request: &Request) -> Option<Chosen<'a>> {
        let take = |slot: &'a Slot, entry: &'a DirectEntry, is_specialized| {
            let loaded = self.load(slot, &entry.name).ok()?;
            let chosen = Chosen { function: loaded.function, entry, is_proved: false, is_specialized };
            self.fits(loaded, request.shape, request.cooperative).then_some(chosen)
        };
        let is_at_hand = slots.specialized.get().is_some() || !self.kernel.entries.are_complete.load(Ordering::SeqCst);
        let specialized = general.specialized.as_ref().filter(|it| is_at_hand && request.confines(&it.roots));
        specialized
            .and_then(|it| take(&slots.specialized, &it.entry, true))
            .or_else(|| take(&slots.general, general, false))
    }

    fn load(&self, slot: &'a Slot, name: &str) -> Result<&'a Loaded, &'a Error> {
        let load = || {
            let (entered, function) = (self.context.enter()?, (self.find)(name)?);
            Ok(Loaded {
                function,
                most_threads: entered.function_attribute(function, CUfunction_attribute::MAX_THREADS_PER_BLOCK)?,
                most_shared: 0.into(),
                copied_at: u32::MAX.into(),
                occupancy: Mutex::default(),
            })
        };
        slot.get_or_init(load).as_ref()
    }

    /// Whether the driver would run this entry as it runs the kernel itself.
    fn fits(&self, entry: &Loaded, Shape { grid, block, shared }: Shape, cooperative: bool) -> bool {
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let has_room = || shared <= entry.most_shared.load(Ordering::Relaxed);
        // Blocks may wait for each other wherever an occupancy query has told the program that all of them fit at once.
        let stays_resident = |Occupancy { of_kernel, of_entry, .. }| {
            let blocks = grid.into_iter().map(u64::from).fold(1, u64::saturating_mul);
            of_entry >= of_kernel
                || !cooperative && (!(of_entry + 1..=of_kernel).contains(&blocks) || self.kernel.is_library_algorithm)
        };
        threads <= entry.most_threads
            && self.follow_attributes(entry).is_ok()
            // The limit may have been raised where no hook saw it.
            && (has_room() || self.copy_attributes(entry).is_ok() && has_room())
            && self.occupancy(entry, threads, shared).is_ok_and(stays_resident)
    }

    fn occupancy(&self, entry: &Loaded, threads: u32, shared: u32) -> Result<Occupancy> {
        // The own entry answers the program's queries where it differs, so until it is loaded there has been none.
        let own = self.kernel.entries.own.get().and_then(|_| self.own().ok());
        let (known, question) = (&mut *entry.occupancy.lock(), (threads, shared, own.unwrap_or(self.kernel.function)));
        if let Some(known) = known.filter(|known| known.question == question) {
            return Ok(known);
        }
        let entered = self.context.enter()?;
        let multiprocessors = entered.attribute(CUdevice_attribute::MULTIPROCESSOR_COUNT)? as u64;
        let resident = |function| {
            let (driver, mut blocks, threads, shared) = (entered.driver(), 0, threads as i32, shared as usize);
            // SAFETY: the function is loaded, and the result is valid for a write.
            unsafe { driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, function, threads, shared) }
                .of("cuOccupancyMaxActiveBlocksPerMultiprocessor")
                .map(|()| blocks as u64 * multiprocessors)
        };
        Ok(*known.insert(Occupancy { question, of_kernel: resident(question.2)?, of_entry: resident(entry.function)? }))
    }

    fn follow_attributes(&self, entry: &Loaded) -> Result<()> {
        let changes = self.kernel.entries.changes.load(Ordering::Acquire);
        if entry.copied_at.load(Ordering::Acquire) != changes {
            self.copy_attributes(entry)?;
            entry.copied_at.store(changes, Ordering::Release);
        }
        Ok(())
    }

    /// Gives the entry the attributes that the program has set for the kernel.
    fn copy_attributes(&self, entry: &Loaded) -> Result<()> {
        let (entered, mut occupancy) = (self.context.enter()?, entry.occupancy.lock());
        for attribute in SETTINGS {
            // A device with no clusters need not know theirs.
            let Ok(wanted) = entered.function_attribute(self.kernel.function, attribute) else { continue };
            if entered.function_attribute(entry.function, attribute)? != wanted {
                // SAFETY: the function is loaded.
                unsafe { entered.driver().cuFuncSetAttribute(entry.function, attribute, wanted as i32) }
                    .of("cuFuncSetAttribute")?;
            }
            if attribute == CUfunction_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES {
                entry.most_shared.store(wanted, Ordering::Relaxed);
            }
        }
        *occupancy = None;
        Ok(())
    }
}
