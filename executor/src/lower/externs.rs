//! The functions that the driver supplies to every module.

use ptxsan_ptx::Type;
use ptxsan_ptx::op::Space;

use super::Lowering;
use crate::context::{Context, Stop, stop};
use crate::observer::Event;
use crate::registers::{Span, Value, each};
use crate::{FaultKind, Heap, printf};

/// It gets its arguments, and the lane and the line of the call.
type Extern = fn(&mut Context<'_>, [u64; 4], (usize, u32)) -> Result<u64, Stop>;

impl Lowering<'_> {
    pub(super) fn call_extern(&mut self, name: &str, arguments: &[Span], results: &[Span]) -> Option<()> {
        let function: Extern = match name {
            "vprintf" => {
                |context, [format, arguments, ..], by| Ok(printf::vprintf(context, format, arguments, by)? as u64)
            }
            "malloc" => |context, [size, ..], (lane, _)| Ok(allocate(context, size, Heap::ALIGNMENT, lane)),
            "__cuda_syscall_aligned_malloc" => {
                |context, [size, alignment, ..], (lane, _)| Ok(allocate(context, size, alignment, lane))
            }
            "free" => free,
            "__assertfail" => assert_fail,
            _ => return self.lacks(name),
        };
        let value = |span: &Span| (span.words > 0).then(|| Value::new(*span, Type::U64));
        let arguments: Vec<_> = arguments.iter().map(value).collect::<Option<_>>()?;
        let (result, line) = (results.first().and_then(value), self.line);
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let given = [0, 1, 2, 3]
                    .map(|index| arguments.get(index).map_or(0, |&value| context.registers.get(value, lane)));
                let bits = function(context, given, (lane, line))?;
                result.inspect(|&result| context.registers.set(result, lane, bits));
            }
            Ok(())
        });
        Some(())
    }
}

fn allocate(context: &mut Context<'_>, size: u64, alignment: u64, lane: usize) -> u64 {
    let address = context.grid.environment.heap().and_then(|heap| heap.allocate_aligned(size, alignment));
    let Some(address) = address else { return 0 };
    context.tell(1 << lane, 0, &Event::Allocated { address, size });
    context.ask((lane, 0), |tracker, thread, _| tracker.allocated(thread, address..address + size));
    address
}

fn free(context: &mut Context<'_>, [address, ..]: [u64; 4], (lane, _): (usize, u32)) -> Result<u64, Stop> {
    if address != 0 && context.grid.environment.heap().and_then(|heap| heap.release(address)).is_none() {
        return Err(stop(lane, FaultKind::IllegalAddress(address)));
    }
    Ok(0)
}

fn assert_fail(
    context: &mut Context<'_>,
    [message, file, line, function]: [u64; 4],
    (lane, _): (usize, u32),
) -> Result<u64, Stop> {
    // Rust's strings have no terminator, and an empty one has no memory either. So each ends where its memory does.
    let text = |address: u64| {
        let readable = (address..).map_while(|at| context.read(Space::Generic, at, 1, lane).ok());
        let bytes: Vec<u8> = readable.map(|byte| byte as u8).take_while(|&byte| byte != 0).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    };
    let [message, file, function] = [message, file, function].map(text);
    let ([x, y, z], [i, j, k]) = (context.block.id, context.grid.thread_id(context.warp.index, lane));
    let line = line as u32;
    let text =
        format!("{file}:{line}: {function}: block: [{x},{y},{z}], thread: [{i},{j},{k}] Assertion `{message}` failed.");
    Err(stop(lane, FaultKind::Assert(text, message)))
}
