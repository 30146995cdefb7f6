//! The shadow of global memory, as a page table. Memory that is all defined or all unwritten has no pages.
//!
//! Threads read a page's state without a lock, so an access to defined memory costs only the walk.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering::Acquire, Ordering::Release};

use parking_lot::Mutex;
use ptxsan_executor::tracker::{Origin, Shadow};

use super::page::{PAGE, Page};

const FANOUT: usize = 512;
const CHUNK: u64 = (PAGE * FANOUT) as u64;
/// No memory lies beyond it.
const END: u64 = CHUNK * FANOUT.pow(3) as u64;

const DEFINED: u8 = 0;
const UNWRITTEN: u8 = 1;
const MIXED: u8 = 2;

struct Level<T>(OnceLock<Box<[T]>>);

impl<T> Default for Level<T> {
    fn default() -> Self {
        Self(OnceLock::new())
    }
}

impl<T> Level<T> {
    #[inline(always)]
    fn get(&self, index: u64) -> Option<&T> {
        self.0.get()?.get(index as usize % FANOUT)
    }

    fn get_or_make(&self, index: u64, new: impl Fn() -> T) -> &T {
        &self.0.get_or_init(|| std::iter::repeat_with(new).take(FANOUT).collect())[index as usize % FANOUT]
    }

    fn footprint(&self, of_child: impl Fn(&T) -> usize) -> usize {
        self.0.get().map_or(0, |children| children.iter().map(|child| size_of::<T>() + of_child(child)).sum())
    }
}

#[derive(Default)]
struct Chunk {
    /// That of each page, until there are `pages`.
    state: AtomicU8,
    pages: Level<Entry>,
}

struct Entry {
    state: AtomicU8,
    /// There is one if the state is `MIXED`.
    page: Mutex<Option<Box<Page>>>,
}

#[derive(Default)]
pub struct Table(Level<Level<Level<Chunk>>>);

/// The parts of a range between multiples of `unit`.
pub fn split(bytes: Range<u64>, unit: u64) -> impl Iterator<Item = Range<u64>> {
    let end = bytes.end.min(END);
    let starts = std::iter::successors(Some(bytes.start), move |start| (start / unit + 1).checked_mul(unit));
    starts.take_while(move |&start| start < end).map(move |start| start..end.min((start / unit + 1) * unit))
}

/// The offsets of some bytes of one page.
pub fn within_page(bytes: &Range<u64>) -> Range<usize> {
    let start = bytes.start as usize % PAGE;
    start..start + (bytes.end - bytes.start) as usize
}

impl Table {
    #[inline(always)]
    fn chunk(&self, address: u64) -> Option<&Chunk> {
        let index = address / CHUNK;
        self.0.get(index >> 18).filter(|_| address < END)?.get(index >> 9)?.get(index)
    }

    fn make_chunk(&self, address: u64) -> &Chunk {
        let index = address / CHUNK;
        self.0
            .get_or_make(index >> 18, Level::default)
            .get_or_make(index >> 9, Level::default)
            .get_or_make(index, Chunk::default)
    }

    #[inline(always)]
    fn state(&self, address: u64) -> u8 {
        let Some(chunk) = self.chunk(address) else { return DEFINED };
        chunk.pages.get(address / PAGE as u64).map_or(&chunk.state, |entry| &entry.state).load(Acquire)
    }

    #[inline(always)]
    pub fn is_page_defined(&self, address: u64) -> bool {
        self.state(address) == DEFINED
    }

    #[inline]
    fn entry(&self, address: u64) -> &Entry {
        let (chunk, page) = (self.chunk(address).unwrap_or_else(|| self.make_chunk(address)), address / PAGE as u64);
        let new = || Entry { state: chunk.state.load(Acquire).into(), page: Mutex::default() };
        chunk.pages.get(page).unwrap_or_else(|| chunk.pages.get_or_make(page, new))
    }

    /// What `read` makes of the page that holds `address`.
    #[inline]
    pub fn read<T>(&self, address: u64, read: impl FnOnce(&Page) -> T) -> T {
        static UNIFORM: [Page; 2] = [Page::new(false), Page::new(true)];
        if let state @ (DEFINED | UNWRITTEN) = self.state(address) {
            return read(&UNIFORM[usize::from(state)]);
        }
        let entry = self.entry(address);
        let page = entry.page.lock();
        read(page.as_deref().unwrap_or_else(|| &UNIFORM[usize::from(entry.state.load(Acquire) == UNWRITTEN)]))
    }

    #[inline]
    pub fn edit(&self, address: u64, edit: impl FnOnce(&mut Page)) {
        if address >= END {
            return;
        }
        let entry = self.entry(address);
        let mut slot = entry.page.lock();
        let page = slot.get_or_insert_with(|| Box::new(Page::new(entry.state.load(Acquire) == UNWRITTEN)));
        edit(page);
        let is_defined = slot.take_if(|page| page.is_all_defined()).is_some();
        entry.state.store(if is_defined { DEFINED } else { MIXED }, Release);
    }

    /// Makes these bytes unwritten, or defined.
    pub fn set(&self, bytes: Range<u64>, is_unwritten: bool) {
        let state = if is_unwritten { UNWRITTEN } else { DEFINED };
        for part in split(bytes, CHUNK).filter(|part| is_unwritten || self.chunk(part.start).is_some()) {
            let chunk = self.make_chunk(part.start);
            if part.end - part.start == CHUNK && chunk.pages.get(0).is_none() {
                chunk.state.store(state, Release);
                continue;
            }
            for bytes in split(part, PAGE as u64).filter(|bytes| self.state(bytes.start) != state) {
                match (within_page(&bytes), is_unwritten) {
                    (whole, _) if whole.len() == PAGE => {
                        let entry = self.entry(bytes.start);
                        let mut page = entry.page.lock();
                        *page = None;
                        entry.state.store(state, Release);
                    }
                    (offsets, true) => self.edit(bytes.start, |page| page.unwrite(offsets)),
                    (offsets, false) => self.edit(bytes.start, |page| page.define(offsets)),
                }
            }
        }
    }

    pub fn is_defined(&self, bytes: Range<u64>) -> bool {
        split(bytes, PAGE as u64).all(|bytes| self.read(bytes.start, |page| page.is_defined(within_page(&bytes))))
    }

    /// Calls `visit`, with no lock held, on runs of undefined bytes with equal shadows, in order. None leaves its page.
    pub fn for_each_run(&self, bytes: Range<u64>, mut visit: impl FnMut(Range<u64>, Shadow)) {
        for bytes in split(bytes, PAGE as u64) {
            let base = bytes.start - bytes.start % PAGE as u64;
            match self.state(base) {
                DEFINED => {}
                UNWRITTEN => visit(bytes, Shadow { bits: 0xff, origin: Origin::default() }),
                _ => {
                    let runs = self.read(base, |page| page.runs(within_page(&bytes)));
                    runs.into_iter().for_each(|(run, it)| visit(base + run.start as u64..base + run.end as u64, it));
                }
            }
        }
    }

    /// Gives each of these bytes the same shadow.
    pub fn store_run(&self, bytes: Range<u64>, shadow: Shadow) {
        split(bytes, PAGE as u64).for_each(|it| self.edit(it.start, |page| page.store_run(within_page(&it), shadow)));
    }

    pub fn footprint(&self) -> usize {
        let of_chunk = |it: &Chunk| it.pages.footprint(|entry| entry.page.lock().as_deref().map_or(0, Page::footprint));
        self.0.footprint(|level| level.footprint(|level| level.footprint(of_chunk)))
    }
}
