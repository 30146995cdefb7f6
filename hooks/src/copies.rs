//! Copies and fills: each range, and its place in the order of streams, is checked before the driver sees it.

use ptxsan_driver::{CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUstream};
use ptxsan_host_rt::{Access, Memory, Need, Span, Stack};

use crate::call::{Call, Status};
use crate::{external_memory, order};

/// When a copy or a fill is carried out.
#[derive(Clone, Copy, PartialEq)]
pub enum When {
    /// On the default stream, by a function that is called synchronous.
    Now,
    On(CUstream),
    /// On that stream, by a function that never waits, not even for a copy to pageable memory.
    Queued(CUstream),
    InGraph,
}

/// Whether the call returns only once the work is done. Within device memory, not even a synchronous one waits.
fn waits(call: &Call, spans: &[Span], when: When) -> bool {
    let memory = |span: &Span| call.session.runtime.allocations.find(span.address).map(|extent| extent.memory);
    match when {
        When::Now => spans.iter().any(|span| memory(span) != Some(Memory::Device)),
        When::Queued(_) => false,
        // Programs count on it for pageable memory, though NVIDIA only says that it might.
        _ => {
            spans.iter().any(|span| span.access == Access::Write && span.need != Need::Device && memory(span).is_none())
        }
    }
}

pub fn transfer(call: &Call, spans: &[Span], when: When) -> Status {
    let runtime = &call.session.runtime;
    let stream = match when {
        When::Now => order::stream(call, CUstream::NULL),
        When::On(stream) | When::Queued(stream) => order::stream(call, stream),
        When::InGraph => None,
    };
    let point = stream.map(|stream| runtime.order.submit(stream));
    for &span in spans.iter().filter(|span| !external_memory::is_covered(call, span.address)) {
        call.session.to_status(match &point {
            Some(point) => runtime.races.check_span(span, point, Stack::capture),
            None if runtime.allocations.is_graph_memory(span.address) => Ok(()),
            None => runtime.checks.check_bytes(span, Stack::capture),
        })?;
    }
    if let (When::On(stream), Some(point)) = (when, &point)
        && spans.iter().any(|span| runtime.races.may_be_flag(span))
    {
        call.session.contexts.of_stream(call, stream)?.sanitizer.expect_flag(call.stream(stream), point);
    }
    let _observing = point.as_ref().and_then(|_| runtime.observation.observe(Stack::capture));
    match (when, &point, spans) {
        _ if waits(call, spans, when) => order::wait(call, point),
        (When::On(_), Some(point), &[from, to]) if to.access == Access::Write => {
            runtime.queued_copies.guard([from, to], point, Stack::capture);
            order::wait(call, None).inspect_err(|_| runtime.queued_copies.lift_until(point))
        }
        _ => order::wait(call, None),
    }
}

pub fn linear(call: &Call, to: (u64, Need), from: (u64, Need), size: usize, when: When) -> Status {
    transfer(call, &Span::of_linear(to, from, size), when)
}

/// Such a copy comes after all the work of both contexts, and before all that follows.
pub fn between_contexts(call: &Call, copy: impl FnOnce() -> Status) -> Status {
    let order = &call.session.runtime.order;
    order.synchronize(&order.tail_of_context(None));
    copy()?;
    order.synchronize(&order.tail_of_context(None));
    Ok(())
}

pub fn pitched(call: &Call, copy: Option<CUDA_MEMCPY3D>, when: When) -> Status {
    transfer(call, &copy.iter().flat_map(Span::of_copy).collect::<Vec<_>>(), when)
}

/// `shape` is the width in elements, the height and the pitch.
pub fn fill(call: &Call, dst: u64, element_size: u32, [width, height, pitch]: [usize; 3], when: When) -> Status {
    let fill = CUDA_MEMSET_NODE_PARAMS { dst, pitch, value: 0, element_size, width, height };
    transfer(call, &[Span::of_fill(&fill)], when)
}

/// Anyone may be waiting for the value, so it may order work in ways that are not followed.
pub fn write_value(call: &Call, to: u64, size: u32, stream: CUstream) -> Status {
    call.session.runtime.order.stop_tracking(call.function.name());
    fill(call, to, size, [1, 1, 0], When::On(stream))
}
