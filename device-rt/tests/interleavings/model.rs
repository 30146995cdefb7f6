//! A context's ring and log in loom's memory, and the modules through which the runtime and the host reach them.
//!
//! Every atomic access is relaxed, as on a device, so only the fences order anything. The body of a report is a
//! cell: loom fails the test when two accesses to one are not ordered. The hashed tables are folded
//! onto a few places, which makes keys collide.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::offset_of;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use ptxsan_abi::control::Control;
use ptxsan_abi::ring::{HitCounter, Report, RingHeader};
use ptxsan_abi::uses::{ENTRIES, Log};

const RING: u64 = 1 << 32;
const CLAIMS: u64 = 2 << 32;
const HIT_COUNTERS: u64 = 3 << 32;
const NOTES: u64 = 4 << 32;
const LOG: u64 = 5 << 32;
const PLACES: u64 = 4;

pub struct Memory {
    control: Box<Control>,
    words: BTreeMap<u64, AtomicU64>,
    /// By the report's address.
    bodies: BTreeMap<u64, UnsafeCell<[u32; 32]>>,
    has_fences: bool,
}

thread_local! {
    // Loom runs all its threads on the test's own.
    static MEMORY: RefCell<Option<Rc<Memory>>> = const { RefCell::new(None) };
}

loom::thread_local! {
    static THREAD: std::cell::Cell<u32> = std::cell::Cell::new(0);
}

fn current() -> Rc<Memory> {
    MEMORY.with_borrow(|memory| memory.clone().unwrap())
}

pub fn header() -> *mut RingHeader {
    RING as *mut RingHeader
}

pub fn slot(index: u32) -> *mut Report {
    header().wrapping_add(1).cast::<Report>().wrapping_add(index as usize)
}

pub fn log() -> *mut Log {
    LOG as *mut Log
}

pub fn entry(number: u64) -> *mut Report {
    (log().wrapping_byte_add(offset_of!(Log, entries)).cast::<Report>()).wrapping_add((number % ENTRIES) as usize)
}

pub fn control_field(offset: usize) -> u64 {
    &raw const *current().control as u64 + offset as u64
}

pub fn hits(counter: u32) -> u64 {
    read(HIT_COUNTERS + (counter as usize * size_of::<HitCounter>() + offset_of!(HitCounter, hits)) as u64)
}

/// Starts an execution with a ring of `slots`, in which only the log's first and last two entries may be used.
pub fn reset(slots: u32, has_fences: bool) {
    let control = Box::new(Control {
        ring: RING,
        claims: CLAIMS,
        counters: HIT_COUNTERS,
        notes: NOTES,
        log: LOG,
        slots,
        ..Control::default()
    });
    let reports = (0..slots).map(slot).chain([0, 1, ENTRIES - 2, ENTRIES - 1].map(entry)).map(|report| report as u64);
    let reports: Vec<u64> = reports.chain([RING + offset_of!(RingHeader, fatal) as u64]).collect();
    let counters = [offset_of!(Control, dropped), offset_of!(Control, aborting), offset_of!(Control, logged)];
    let words = (counters.into_iter().map(|offset| &raw const *control as u64 + offset as u64))
        .chain([RING, LOG, LOG + offset_of!(Log, overrun) as u64])
        .chain((0..slots).map(|slot| CLAIMS + 4 * u64::from(slot)))
        .chain((0..2 * PLACES).map(|word| HIT_COUNTERS + 8 * word))
        .chain((0..PLACES).map(|note| NOTES + 8 * note))
        .chain(reports.iter().copied());
    let words = words.map(|address| (address, AtomicU64::new(0))).collect();
    let bodies = reports.iter().map(|&report| (report, UnsafeCell::new([0; 32]))).collect();
    MEMORY.set(Some(Rc::new(Memory { control, words, bodies, has_fences })));
}

/// Runs `work` as the device's thread and block `id`.
pub fn spawn(id: u32, work: impl FnOnce() + 'static) -> loom::thread::JoinHandle<Option<machine::Stop>> {
    loom::thread::spawn(move || {
        THREAD.with(|thread| thread.set(id));
        let stop = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).err()?;
        Some(*stop.downcast().unwrap_or_else(|other| std::panic::resume_unwind(other)))
    })
}

fn with_word<T>(address: u64, access: impl FnOnce(&AtomicU64) -> T) -> T {
    let folded = match address & !0xffff_ffff {
        HIT_COUNTERS => HIT_COUNTERS + (address - HIT_COUNTERS) % (PLACES * size_of::<HitCounter>() as u64),
        NOTES => NOTES + (address - NOTES) % (PLACES * 8),
        _ => address,
    };
    access(current().words.get(&folded).unwrap_or_else(|| panic!("the model has no word at {address:#x}")))
}

pub fn read(address: u64) -> u64 {
    with_word(address, |word| word.load(Relaxed))
}

pub fn write(address: u64, value: u64) {
    with_word(address, |word| word.store(value, Relaxed));
}

fn fence(order: Ordering) {
    if current().has_fences {
        loom::sync::atomic::fence(order);
    }
}

/// In the place of the runtime's `memory`.
pub mod memory {
    use super::*;

    pub unsafe fn load(at: *const u64) -> u64 {
        read(at as u64)
    }

    pub unsafe fn store<T: Into<u64>>(at: *mut T, value: T) {
        write(at as u64, value.into());
    }

    pub unsafe fn store_owned(at: *mut u32, value: u32) {
        let memory = current();
        let (start, body) = memory.bodies.range(..at as u64).next_back().unwrap();
        // SAFETY: loom runs one thread at a time.
        body.with_mut(|words| unsafe { (*words)[(at as u64 - start) as usize / 4] = value });
    }

    pub unsafe fn swap32(at: *mut u32, value: u32) -> u32 {
        with_word(at as u64, |word| word.swap(value.into(), Relaxed)) as u32
    }

    pub unsafe fn add32(at: *mut u32, value: u32) -> u32 {
        with_word(at as u64, |word| word.fetch_add(value.into(), Relaxed)) as u32
    }

    pub unsafe fn add(at: *mut u64, value: u64) -> u64 {
        with_word(at as u64, |word| word.fetch_add(value, Relaxed))
    }

    pub unsafe fn exchange(at: *mut u64, old: u64, new: u64) -> u64 {
        with_word(at as u64, |word| word.compare_exchange(old, new, Relaxed, Relaxed)).unwrap_or_else(|found| found)
    }

    pub fn fence_system() {
        fence(Ordering::AcqRel);
    }
}

/// In the place of the host's `pinned`.
pub mod pinned {
    use super::*;

    pub unsafe fn acquire<T: TryFrom<u64, Error: std::fmt::Debug>>(at: *const T) -> T {
        let value = read(at as u64);
        fence(Ordering::Acquire);
        value.try_into().unwrap()
    }

    pub unsafe fn release<T: Into<u64>>(at: *mut T, value: T) {
        fence(Ordering::Release);
        write(at as u64, value.into());
    }

    pub unsafe fn read_owned(at: *const Report) -> Report {
        // SAFETY: loom runs one thread at a time.
        bytemuck::cast(current().bodies[&(at as u64)].with(|words| unsafe { *words }))
    }
}

/// In the place of the runtime's `context`.
pub mod context {
    use super::*;

    #[derive(Clone, Copy)]
    pub struct Context;

    impl Context {
        pub fn module(self) -> u64 {
            1
        }

        pub fn control(self) -> *mut Control {
            control_field(0) as *mut Control
        }

        pub fn settings(self) -> Control {
            *current().control
        }
    }

    macro_rules! setting {
        ($context:expr, $field:ident) => {
            $context.settings().$field
        };
    }

    pub(crate) use setting;
}

/// In the place of the runtime's `machine`.
pub mod machine {
    use super::THREAD;

    /// How a thread ended early.
    #[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
    pub enum Stop {
        Exit,
        Trap,
    }

    pub fn exit() -> ! {
        std::panic::resume_unwind(Box::new(Stop::Exit))
    }

    pub fn trap() -> ! {
        std::panic::resume_unwind(Box::new(Stop::Trap))
    }

    /// All blocks start at one slot.
    pub fn linear_block() -> u32 {
        0
    }

    pub fn block() -> [u32; 3] {
        thread()
    }

    pub fn thread() -> [u32; 3] {
        [THREAD.with(std::cell::Cell::get); 3]
    }

    pub fn rolled(count: u32) -> impl Iterator<Item = u32> {
        0..count
    }

    #[derive(Clone, Copy)]
    pub struct Local(*mut u8);

    impl Local {
        pub fn new<T>(pointer: *mut T) -> Self {
            Self(pointer.cast())
        }

        pub fn plus(self, bytes: u32) -> Self {
            Self(self.0.wrapping_add(bytes as usize))
        }

        pub unsafe fn read<T, const OFFSET: usize>(self) -> T {
            // SAFETY: the runtime promises what it promises on the device.
            unsafe { self.0.add(OFFSET).cast::<T>().read() }
        }

        pub unsafe fn write<T, const OFFSET: usize>(self, value: T) {
            // SAFETY: as above.
            unsafe { self.0.add(OFFSET).cast::<T>().write(value) }
        }
    }
}
