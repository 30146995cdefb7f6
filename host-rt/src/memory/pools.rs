//! What a pool (a sub-allocator) declares about the *pieces* that it hands out of a *block*, which is one allocation.
//!
//! Pools free in stream order: a piece is handed back, and out again, while kernels that use it are still queued. So a
//! change that takes bytes away first waits for the device. Where it cannot, in a capture or behind a kernel that does
//! not end, the bytes stay usable and the summary says so.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use parking_lot::Mutex;
use ptxsan_driver::CUresult;

use super::segments::{Piece, Segment, State};
use super::table::Table;
use super::{Allocation, Allocations, Captures, Owner};
use crate::error::{Result, driver_code};
use crate::finding::{Access, Kind, Report};
use crate::report::{Gap, Reporter};
use crate::stack::Stack;
use crate::tool::Tool;

/// How long a change waits for the device. The kernel may be waiting for this very thread.
const WAIT_LIMIT: Duration = Duration::from_secs(10);
/// An allocator that declares no frees would otherwise nest its pieces without end.
const MOST_NESTED: usize = 8;

/// A declaration about the bytes at an address. Memory that is not known is left alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Declaration {
    /// So many bytes are a piece. Inside a live piece, it is a piece of that one.
    Alloc(u64),
    /// The innermost piece that starts here is free, and so are those inside it.
    Free,
    /// The innermost piece that starts here has this size now.
    Resize(u64),
    /// The innermost piece that starts here has this name.
    Name(Arc<str>),
    /// So many bytes may not be used.
    Poison(u64),
    /// So many bytes may be used.
    Unpoison(u64),
    /// The pieces inside so many bytes are free, and the rest is poisoned.
    Reset(u64),
}

impl Declaration {
    /// The declaration that `include/ptxsan.h` gives this number. A later release's may be unknown.
    pub fn from_code(code: i32, size: u64) -> Option<Self> {
        let all = [Self::Alloc(size), Self::Free, Self::Poison(size), Self::Unpoison(size), Self::Reset(size)];
        all.into_iter().nth(code.try_into().ok()?)
    }

    /// The reverse: its number, and its size.
    pub fn code(&self) -> Option<(i32, u64)> {
        let size = match *self {
            Self::Alloc(size) | Self::Poison(size) | Self::Unpoison(size) | Self::Reset(size) => size,
            _ => 0,
        };
        let mut all = (0..).map_while(|code| Some((code, Self::from_code(code, size)?)));
        all.find(|(_, known)| known == self).map(|(code, _)| (code, size))
    }
}

fn span(address: u64, size: u64) -> Range<u64> {
    address..address.saturating_add(size)
}

fn contains(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

/// Applies the declarations of the program's pools.
pub struct Pools {
    allocations: Arc<Allocations>,
    captures: Arc<Captures>,
    reporter: Arc<Reporter>,
    /// A wait for the device that ran past [`WAIT_LIMIT`]. Its thread sends or disconnects when the wait ends.
    timed_out_wait: Mutex<Option<mpsc::Receiver<()>>>,
}

impl Pools {
    pub(crate) fn new(allocations: Arc<Allocations>, captures: Arc<Captures>, reporter: Arc<Reporter>) -> Self {
        Self { allocations, captures, reporter, timed_out_wait: Mutex::default() }
    }

    /// Takes a declaration. A bad free is reported, and is an error.
    pub fn declare(&self, address: u64, declaration: &Declaration, stack: &Stack) -> Result<()> {
        // If kernels may still be running, no byte becomes unusable.
        let is_idle = !self.allocations.lock().restricts_access(address, declaration) || self.wait_until_idle();
        let mut table = self.allocations.lock();
        match *declaration {
            Declaration::Alloc(size) => {
                if is_idle && !self.captures.any() && self.reporter.tools().contains(&Tool::Initcheck) {
                    table.unwrite_freed(span(address, size));
                }
                table.allocate_piece(span(address, size), stack, is_idle)
            }
            Declaration::Free | Declaration::Resize(_) => {
                let piece = match table.piece_to_free(address) {
                    Ok(piece) => piece,
                    Err(bad_free) => {
                        drop(table);
                        let (kind, culprit) = *bad_free;
                        let report = Report {
                            frames: stack.frames(),
                            object: Some(culprit.object(address)),
                            ..Report::new(kind, culprit.extent.space(), Access::None, address, 0)
                        };
                        return self.reporter.reject_call(report.with_notes(culprit.note));
                    }
                };
                let Declaration::Resize(size) = *declaration else {
                    return piece.map_or(Ok(()), |piece| {
                        table.free_piece(&piece, is_idle.then(|| State::Freed(piece.clone(), stack.clone())))
                    });
                };
                piece.iter().try_for_each(|piece| table.free_piece(piece, is_idle.then_some(State::Poisoned)))?;
                let allocated = piece.as_ref().map_or(stack, |piece| &piece.allocated);
                table.allocate_piece(span(address, size), allocated, is_idle)?;
                table.name_piece(address, piece.and_then(|piece| piece.name.lock().clone()));
                Ok(())
            }
            Declaration::Name(ref name) => {
                table.name_piece(address, Some(name.clone()));
                Ok(())
            }
            Declaration::Poison(size) => table.edit(span(address, size), |segment| {
                if is_idle && segment.is_usable() {
                    segment.state = State::Poisoned;
                }
            }),
            Declaration::Unpoison(size) => table.edit(span(address, size), |segment| segment.unpoison(stack)),
            Declaration::Reset(size) => table.reset(span(address, size), stack, is_idle),
        }
    }

    /// False inside a host function of a stream, where a declaration must be deferred.
    pub fn may_call_the_driver(&self) -> bool {
        let Some(context) = self.allocations.lock().contexts().next().cloned() else { return true };
        // SAFETY: the stream is ours.
        let asked = context.enter().map(|entered| unsafe { entered.driver().cuStreamQuery(entered.stream()) });
        asked.unwrap_or_else(|error| driver_code(&error)) != CUresult::NOT_PERMITTED
    }

    /// Waits until no queued work is left, and says whether that could be done.
    pub(crate) fn wait_until_idle(&self) -> bool {
        let mut timed_out = self.timed_out_wait.lock();
        if self.captures.any() {
            self.reporter.note_gap(Gap::PoolChangeInCapture);
            return false;
        }
        if timed_out.take_if(|wait| wait.try_recv() != Err(TryRecvError::Empty)).is_none() && timed_out.is_some() {
            return false;
        }
        let contexts: Vec<_> = self.allocations.lock().contexts().cloned().collect();
        let (ended, wait) = mpsc::channel();
        let spawned = std::thread::Builder::new().name("ptxsan-pools".into()).spawn(move || {
            // After a sticky error, nothing runs any more.
            contexts.iter().for_each(|context| drop(context.enter().and_then(|entered| entered.wait_for_all())));
            let _ = ended.send(());
        });
        if spawned.is_ok() && wait.recv_timeout(WAIT_LIMIT) != Err(RecvTimeoutError::Timeout) {
            return true;
        }
        *timed_out = Some(wait);
        self.reporter.note_gap(Gap::PoolChangeBehindLongKernel);
        false
    }
}

impl Table {
    /// Whether a kernel that is right without the declaration could be wrong with it.
    fn restricts_access(&self, address: u64, declaration: &Declaration) -> bool {
        let range = match *declaration {
            Declaration::Name(_) | Declaration::Unpoison(_) => return false,
            Declaration::Free | Declaration::Resize(_) => return self.piece_at(address).is_some(),
            Declaration::Alloc(size) | Declaration::Poison(size) | Declaration::Reset(size) => span(address, size),
        };
        self.live_blocks(range.clone()).any(|block| {
            let is_whole = self.segments.at(block.extent.outer_base).is_none();
            is_whole || self.segments.overlapping(range.clone()).any(Segment::is_usable)
        })
    }

    /// Bytes that are handed out again are unwritten. Any others may hold what the program has put there in advance.
    fn unwrite_freed(&self, range: Range<u64>) {
        for segment in self.segments.overlapping(range.clone()).filter(|it| matches!(it.state, State::Freed(..))) {
            let (start, end) = (segment.range.start.max(range.start), segment.range.end.min(range.end));
            self.get(segment.block).inspect(|block| block.context.driver().set_unwritten(start, end - start, true));
        }
    }

    pub(super) fn piece_at(&self, address: u64) -> Option<&Arc<Piece>> {
        self.segments.at(address)?.pieces().find(|piece| piece.range.start == address)
    }

    fn name_piece(&mut self, address: u64, name: Option<Arc<str>>) {
        match self.piece_at(address) {
            Some(piece) => *piece.name.lock() = name,
            None => {
                let block = self.at_mut(address).filter(|block| block.extent.base == address && name.is_some());
                block.into_iter().for_each(|block| block.name = name.clone());
            }
        }
    }

    fn allocate_piece(&mut self, range: Range<u64>, stack: &Stack, is_idle: bool) -> Result<()> {
        let Some(block) = self.live_blocks(span(range.start, 1)).next() else { return Ok(()) };
        let fits = contains(&block.extent.bytes(), &range) && !range.is_empty();
        let around = self.segments.at(range.start).into_iter().flat_map(Segment::pieces);
        let around: Vec<_> = around.filter(|piece| contains(&piece.range, &range)).collect();
        let parent = around.get(around.len().saturating_sub(MOST_NESTED)).copied().cloned();
        let piece = if is_idle && fits {
            Some(Piece::new(range.clone(), parent, stack.clone()))
        } else {
            *self.segments.untracked.entry(range.start).or_default() += 1;
            parent
        };
        self.edit(range, |segment| (segment.piece, segment.state) = (piece.clone(), State::Usable(stack.clone())))
    }

    /// `None` if the piece was never tracked. The error is the kind of a bad free, and the object to blame.
    fn piece_to_free(&mut self, address: u64) -> Result<Option<Arc<Piece>>, Box<(Kind, Allocation)>> {
        if let Some(count) = self.segments.untracked.remove(&address) {
            self.segments.untracked.extend((count > 1).then_some((address, count - 1)));
            return Ok(None);
        }
        let Some((segment, block)) = self.segments.at(address).zip(self.at(address)) else { return Ok(None) };
        match (&segment.state, self.piece_at(address)) {
            (_, Some(piece)) => Ok(Some(piece.clone())),
            (State::Freed(piece, _), _) if piece.range.start == address => {
                Err(Box::new((Kind::DoubleFree, segment.as_allocation(block))))
            }
            // Its piece may have been handed out before the memory was known to us, or have been unmapped whole.
            (State::Usable(_) | State::NeverMapped | State::Unmapped(..), _) if segment.piece.is_none() => Ok(None),
            _ if block.extent.owner == Owner::Unbounded => Ok(None),
            _ => Err(Box::new((Kind::InvalidFree, segment.as_allocation(block)))),
        }
    }

    /// With no `state`, its bytes stay as they are.
    fn free_piece(&mut self, freed: &Arc<Piece>, state: Option<State>) -> Result<()> {
        self.edit(freed.range.clone(), |segment| {
            if segment.pieces().any(|piece| Arc::ptr_eq(piece, freed)) {
                segment.piece = freed.parent.clone();
                segment.state = state.clone().unwrap_or_else(|| segment.state.clone());
            }
        })
    }

    /// A piece that is the whole range stays, since it may be what another pool gave to this one.
    fn reset(&mut self, range: Range<u64>, stack: &Stack, is_idle: bool) -> Result<()> {
        self.edit(range.clone(), |segment| {
            let inside = segment.pieces().take_while(|piece| contains(&range, &piece.range) && piece.range != range);
            let outermost = inside.last().cloned();
            if is_idle && segment.is_usable() {
                segment.state = outermost.clone().map_or(State::Poisoned, |piece| State::Freed(piece, stack.clone()));
            }
            segment.piece = outermost.map_or(segment.piece.take(), |piece| piece.parent.clone());
        })
    }
}
