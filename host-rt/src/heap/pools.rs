//! What an allocator declares about its pieces.
//!
//! Pools free in stream order: a piece is handed back, and out again, while kernels that use it are still queued. So a
//! change that takes bytes away first waits for the device. Where it cannot, in a capture or behind a kernel that does
//! not end, the bytes stay usable and the summary says so.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::time::Duration;

use ptxsan_driver::CUresult;

use super::parts::{Part, Piece, State};
use super::table::Table;
use super::{Allocation, Heap, Owner};
use crate::{Access, Kind, Report, Result, Stack, driver_code};

/// How long a change waits for the device. The kernel may be waiting for this very thread.
const PATIENCE: Duration = Duration::from_secs(10);
/// An allocator that declares no frees would otherwise nest its pieces without end.
const DEEPEST: usize = 8;

/// A declaration about the bytes at an address. Memory that the heap does not know is left alone.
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

impl Heap {
    /// Takes a declaration. A bad free is reported, and is an error.
    pub fn declare(&self, address: u64, declaration: &Declaration, stack: &Stack) -> Result<()> {
        let exact = !self.table.lock().takes_away(address, declaration) || self.wait_for_pools();
        let mut table = self.table.lock();
        match *declaration {
            Declaration::Alloc(size) => table.allocate_piece(span(address, size), stack, exact),
            Declaration::Free | Declaration::Resize(_) => {
                let piece = match table.piece_to_free(address) {
                    Ok(piece) => piece,
                    Err(objection) => {
                        drop(table);
                        let (kind, culprit) = *objection;
                        return self.object_to(Report {
                            frames: stack.frames(),
                            object: Some(culprit.object(address)),
                            note: culprit.note.map(String::from),
                            ..Report::new(kind, culprit.extent.space(), Access::None, address, 0)
                        });
                    }
                };
                let Declaration::Resize(size) = *declaration else {
                    return piece.map_or(Ok(()), |piece| {
                        table.free_piece(&piece, exact.then(|| State::Freed(piece.clone(), stack.clone())))
                    });
                };
                piece.iter().try_for_each(|piece| table.free_piece(piece, exact.then_some(State::Poisoned)))?;
                let allocated = piece.as_ref().map_or(stack, |piece| &piece.allocated);
                table.allocate_piece(span(address, size), allocated, exact)?;
                table.name_piece(address, piece.and_then(|piece| piece.name.lock().clone()));
                Ok(())
            }
            Declaration::Name(ref name) => {
                table.name_piece(address, Some(name.clone()));
                Ok(())
            }
            Declaration::Poison(size) => table.edit(span(address, size), |part| {
                if exact && part.is_usable() {
                    part.state = State::Poisoned;
                }
            }),
            Declaration::Unpoison(size) => table.edit(span(address, size), |part| part.open(stack)),
            Declaration::Reset(size) => table.reset(span(address, size), stack, exact),
        }
    }

    /// False inside a host function of a stream, where a declaration must be put off.
    pub fn may_call_the_driver(&self) -> bool {
        let Some(context) = self.table.lock().contexts().next().cloned() else { return true };
        // SAFETY: the stream is ours.
        let asked = context.enter().map(|entered| unsafe { entered.driver().cuStreamQuery(entered.stream()) });
        asked.unwrap_or_else(|error| driver_code(&error)) != CUresult::NOT_PERMITTED
    }

    /// Waits until no queued work is left, and says whether that could be done.
    pub(super) fn wait_for_pools(&self) -> bool {
        let give_up = |why: &str| {
            let reason = format!("pieces that were freed or poisoned {why} stay usable, and have no bounds");
            self.reporter.unchecked_call("ptxsan_pool_free", &reason);
            false
        };
        let mut stuck = self.stuck_wait.lock();
        if self.captures.load(std::sync::atomic::Ordering::Acquire) > 0 {
            return give_up("during a stream capture");
        }
        if stuck.take_if(|wait| wait.try_recv() != Err(TryRecvError::Empty)).is_none() && stuck.is_some() {
            return false;
        }
        let contexts: Vec<_> = self.table.lock().contexts().cloned().collect();
        let (ended, wait) = mpsc::channel();
        let spawned = std::thread::Builder::new().name("ptxsan-pools".into()).spawn(move || {
            // A ruined context runs nothing any more.
            contexts.iter().for_each(|context| drop(context.enter().and_then(|entered| entered.wait_for_all())));
            let _ = ended.send(());
        });
        if spawned.is_ok() && wait.recv_timeout(PATIENCE) != Err(RecvTimeoutError::Timeout) {
            return true;
        }
        *stuck = Some(wait);
        give_up("behind a kernel that ran on for more than 10 seconds")
    }

    /// Lets kernels use a range of a reservation, which is mapped and has been given access.
    pub fn map(&self, base: u64, size: u64, stack: &Stack) -> Result<()> {
        self.table.lock().edit(span(base, size), |part| {
            if matches!(part.state, State::Absent | State::Unmapped(..)) {
                part.open(stack);
            }
        })
    }

    /// The reverse, once the driver has unmapped it.
    pub fn unmap(&self, base: u64, size: u64, stack: &Stack) -> Result<()> {
        let mut table = self.table.lock();
        let mapped = match table.parts.at(base) {
            Some(Part { state: State::Usable(mapped), .. }) => mapped.clone(),
            _ => Stack::default(),
        };
        let mapping = Piece::new(span(base, size), None, mapped);
        table.edit(span(base, size), |part| part.state = State::Unmapped(mapping.clone(), stack.clone()))
    }
}

impl Part {
    fn open(&mut self, stack: &Stack) {
        if !self.is_usable() {
            self.state = State::Usable(stack.clone());
        }
    }
}

impl Table {
    fn live_blocks(&self, range: Range<u64>) -> impl Iterator<Item = &Allocation> {
        let any = !range.is_empty();
        self.overlapping(range).filter(move |block| any && block.freed.is_none())
    }

    fn edit(&mut self, range: Range<u64>, mut edit: impl FnMut(&mut Part)) -> Result<()> {
        let blocks: Vec<_> = self.live_blocks(range.clone()).cloned().collect();
        blocks.iter().try_for_each(|block| self.edit_parts(block, range.clone(), &mut edit))
    }

    /// Whether a kernel that is right without the declaration could be wrong with it.
    fn takes_away(&self, address: u64, declaration: &Declaration) -> bool {
        let range = match *declaration {
            Declaration::Name(_) | Declaration::Unpoison(_) => return false,
            Declaration::Free | Declaration::Resize(_) => return self.piece_at(address).is_some(),
            Declaration::Alloc(size) | Declaration::Poison(size) | Declaration::Reset(size) => span(address, size),
        };
        self.live_blocks(range.clone()).any(|block| {
            let is_whole = self.parts.at(block.extent.outer_base).is_none();
            is_whole || self.parts.overlapping(range.clone()).any(Part::is_usable)
        })
    }

    fn piece_at(&self, address: u64) -> Option<&Arc<Piece>> {
        self.parts.at(address)?.pieces().find(|piece| piece.range.start == address)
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

    fn allocate_piece(&mut self, range: Range<u64>, stack: &Stack, exact: bool) -> Result<()> {
        let Some(block) = self.live_blocks(span(range.start, 1)).next() else { return Ok(()) };
        let fits = contains(&block.extent.bytes(), &range) && !range.is_empty();
        let around = self.parts.at(range.start).into_iter().flat_map(Part::pieces);
        let around: Vec<_> = around.filter(|piece| contains(&piece.range, &range)).collect();
        let parent = around.get(around.len().saturating_sub(DEEPEST)).copied().cloned();
        let piece = if exact && fits {
            Some(Piece::new(range.clone(), parent, stack.clone()))
        } else {
            *self.parts.untracked.entry(range.start).or_default() += 1;
            parent
        };
        self.edit(range, |part| (part.piece, part.state) = (piece.clone(), State::Usable(stack.clone())))
    }

    /// `None` if the piece was never tracked. The error is the kind of a bad free, and the object to blame.
    fn piece_to_free(&mut self, address: u64) -> Result<Option<Arc<Piece>>, Box<(Kind, Allocation)>> {
        if let Some(count) = self.parts.untracked.remove(&address) {
            self.parts.untracked.extend((count > 1).then_some((address, count - 1)));
            return Ok(None);
        }
        let Some((part, block)) = self.parts.at(address).zip(self.at(address)) else { return Ok(None) };
        match (&part.state, self.piece_at(address)) {
            (_, Some(piece)) => Ok(Some(piece.clone())),
            (State::Freed(piece, _), _) if piece.range.start == address => {
                Err(Box::new((Kind::DoubleFree, part.shown(block))))
            }
            // Its piece may have been handed out before the memory was known to us, or have been unmapped whole.
            (State::Usable(_) | State::Absent | State::Unmapped(..), _) if part.piece.is_none() => Ok(None),
            _ if block.extent.owner == Owner::Piece => Ok(None),
            _ => Err(Box::new((Kind::InvalidFree, part.shown(block)))),
        }
    }

    /// With no `state`, its bytes stay as they are.
    fn free_piece(&mut self, freed: &Arc<Piece>, state: Option<State>) -> Result<()> {
        self.edit(freed.range.clone(), |part| {
            if part.pieces().any(|piece| Arc::ptr_eq(piece, freed)) {
                part.piece = freed.parent.clone();
                part.state = state.clone().unwrap_or_else(|| part.state.clone());
            }
        })
    }

    /// A piece that is the whole range stays, since it may be what another pool gave to this one.
    fn reset(&mut self, range: Range<u64>, stack: &Stack, exact: bool) -> Result<()> {
        self.edit(range.clone(), |part| {
            let inside = part.pieces().take_while(|piece| contains(&range, &piece.range) && piece.range != range);
            let outermost = inside.last().cloned();
            if exact && part.is_usable() {
                part.state = outermost.clone().map_or(State::Poisoned, |piece| State::Freed(piece, stack.clone()));
            }
            part.piece = outermost.map_or(part.piece.take(), |piece| piece.parent.clone());
        })
    }
}
