//! The frames of a warp. Divergent lanes make calls of their own, so the frames form a tree; siblings lie over the same
//! rows and the same local addresses, each in its own lanes.

use super::FaultKind;
use super::code::{Call, LoweredFunction};
use super::context::Context;
use super::definedness::WarpShadow;
use super::memory::{LOCAL_END, STACK_HEADROOM};
use super::registers::{Mask, Registers, Row, Span, each};

/// Calls that may nest whatever the stack's size; beyond them each is charged [`RETURN_ADDRESS_SIZE`].
const FREE_DEPTH: u32 = 256;
const RETURN_ADDRESS_SIZE: u32 = 8;
/// So that a call costs no more in a deep recursion.
const MOST_LISTED_CALLS: usize = 40;

/// Where a frame starts among the warp's rows and predicates.
#[derive(Clone, Copy, Default)]
pub struct FrameStart {
    pub rows: usize,
    pub predicates: usize,
}

#[derive(Clone, Copy)]
pub struct Frame<'m> {
    pub code: &'m LoweredFunction,
    pub depth: u32,
    caller: Option<Caller<'m>>,
    start: FrameStart,
    local_base: u32,
    /// The lanes that have yet to return from it.
    lanes: Mask,
    /// The frame of its latest call, which lanes that come late to that call join.
    latest_callee: usize,
}

#[derive(Clone, Copy)]
struct Caller<'m> {
    frame: usize,
    call: &'m Call,
    resume: usize,
}

#[derive(Default)]
pub struct CallStack<'m> {
    pub frames: Vec<Frame<'m>>,
    unused: Vec<usize>,
    rows: Vec<Row>,
    predicates: Vec<Mask>,
}

impl<'m> CallStack<'m> {
    /// Starts over, with the kernel's frame as frame 0. The kernel is the same every time, and its rows are kept.
    pub fn reset(&mut self, code: &'m LoweredFunction) {
        self.frames.truncate(1);
        self.unused.clear();
        if let Some(kernel) = self.frames.first_mut() {
            kernel.latest_callee = 0;
            return;
        }
        let local_base = below(LOCAL_END - STACK_HEADROOM, code);
        self.add(Frame {
            code,
            depth: 0,
            caller: None,
            start: FrameStart::default(),
            local_base,
            lanes: !0,
            latest_callee: 0,
        });
    }

    fn add(&mut self, frame: Frame<'m>) -> usize {
        if self.rows.len() < frame.start.rows + frame.code.rows {
            self.rows.resize(frame.start.rows + frame.code.rows, Row::ZERO);
        }
        if self.predicates.len() < frame.start.predicates + frame.code.predicates {
            self.predicates.resize(frame.start.predicates + frame.code.predicates, 0);
        }
        if let Some(index) = self.unused.pop() {
            self.frames[index] = frame;
            return index;
        }
        self.frames.push(frame);
        self.frames.len() - 1
    }

    /// The registers of `frame`, good until the next [`Self::call`] or [`Self::reset`].
    pub fn registers(&mut self, frame: usize) -> Registers {
        let Frame { code, start: FrameStart { rows, predicates }, .. } = self.frames[frame];
        // SAFETY: `add` made room for the whole frame, and the vectors are touched only there.
        unsafe {
            Registers::new(
                self.rows.as_mut_ptr().add(rows),
                &code.constants,
                self.predicates.as_mut_ptr().add(predicates),
            )
        }
    }

    /// Makes `frame` the one that instructions see.
    pub fn enter(&mut self, frame: usize, context: &mut Context<'_>) -> &'m LoweredFunction {
        context.registers = self.registers(frame);
        let Frame { code, local_base, start, .. } = self.frames[frame];
        (context.local_base, context.warp.shadow.frame) = (local_base, start);
        if code.lists_calls {
            self.list_calls(frame, &mut context.warp.calls);
        }
        code
    }

    /// The [calls](crate::observer::Place::calls) that an observer is told of.
    fn list_calls(&self, mut frame: usize, lines: &mut Vec<u32>) {
        lines.clear();
        for _ in 0..MOST_LISTED_CALLS {
            let Some(caller) = self.frames[frame].caller else { return };
            let code = self.frames[caller.frame].code;
            if !std::ptr::eq(code, self.frames[frame].code) {
                lines.push(code.ops[caller.resume - 1].line);
            }
            frame = caller.frame;
        }
    }

    /// Gives `lanes` a frame for `code`, with their arguments in it.
    pub fn call(
        &mut self,
        (frame, resume): (usize, usize),
        call: &'m Call,
        code: &'m LoweredFunction,
        lanes: Mask,
        context: &mut Context<'_>,
    ) -> Result<usize, FaultKind> {
        let parent = self.frames[frame];
        // Lanes share their frame's address, so it lies below what any of them has allocated.
        let allocated =
            parent.code.allocated.and_then(|slot| each(lanes).map(|lane| context.registers.row(slot).0[lane]).max());
        let local_base = below(parent.local_base.saturating_sub(allocated.unwrap_or(0)), code);
        let floor = LOCAL_END - context.grid.stack_size;
        if parent.depth > FREE_DEPTH + context.grid.launch.stack_size / RETURN_ADDRESS_SIZE
            || (code.local_size > 0 && local_base < floor)
        {
            return Err(FaultKind::StackOverflow);
        }
        let latest = &mut self.frames[parent.latest_callee];
        let callee = if latest.lanes != 0
            && std::ptr::eq(latest.code, code)
            && latest.local_base <= local_base
            && latest.caller.is_some_and(|caller| (caller.frame, caller.resume) == (frame, resume))
        {
            latest.lanes |= lanes;
            parent.latest_callee
        } else {
            self.add(Frame {
                code,
                depth: parent.depth + 1,
                caller: Some(Caller { frame, call, resume }),
                start: FrameStart {
                    rows: parent.start.rows + parent.code.rows,
                    predicates: parent.start.predicates + parent.code.predicates,
                },
                local_base,
                lanes,
                latest_callee: 0,
            })
        };
        self.frames[frame].latest_callee = callee;
        let shadow = &mut context.warp.shadow;
        if shadow.is_active {
            shadow.start_frame(self.frames[callee].start, code.rows, code.predicates, lanes);
        }
        self.pass((frame, &call.arguments), (callee, &code.parameters), lanes, shadow);
        Ok(callee)
    }

    /// Hands back the results of `lanes`, and gives the frame and the op at which they go on; `None` in the kernel.
    pub fn leave(&mut self, frame: usize, lanes: Mask, shadow: &mut WarpShadow) -> Option<(usize, usize)> {
        let Frame { code, caller, .. } = self.frames[frame];
        let caller = caller?;
        self.pass((frame, &code.results), (caller.frame, &caller.call.results), lanes, shadow);
        self.frames[frame].lanes &= !lanes;
        if self.frames[frame].lanes == 0 {
            self.unused.push(frame);
        }
        Some((caller.frame, caller.resume))
    }

    /// The line of each call that led to `frame`, innermost first.
    pub fn calls(&self, frame: usize) -> impl Iterator<Item = u32> {
        std::iter::successors(self.frames[frame].caller, |caller| self.frames[caller.frame].caller)
            .map(|caller| self.frames[caller.frame].code.ops[caller.resume - 1].line)
    }

    fn pass(&mut self, from: (usize, &[Span]), to: (usize, &[Span]), lanes: Mask, shadow: &mut WarpShadow) {
        let (sources, mut targets) = (self.registers(from.0), self.registers(to.0));
        for (source, target) in from.1.iter().zip(to.1) {
            for word in 0..source.words.min(target.words) {
                targets.write(target.slot.word(word), sources.row(source.slot.word(word)), lanes);
            }
            if shadow.is_active {
                shadow.pass((self.frames[from.0].start, *source), (self.frames[to.0].start, *target), lanes);
            }
        }
    }
}

/// Where the local variables of `code` start, if they must end by `top`.
fn below(top: u32, code: &LoweredFunction) -> u32 {
    top.saturating_sub(code.local_size) & !(code.local_alignment - 1)
}
