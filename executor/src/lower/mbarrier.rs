//! `mbarrier`: a barrier in 8 bytes of shared memory, which counts arrivals and bytes.

use ptxsan_ptx::op::{AccessKind, Mbarrier, MbarrierOp, Space};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use crate::context::{Context, Stop, stop};
use crate::memory::{Address, SHARED_WINDOW};
use crate::observer::MbarrierChange;
use crate::registers::{Value, each};
use crate::{Activity, FaultKind};

/// The 64 opaque bits of an `mbarrier`, and of the state that arriving gives.
#[derive(Clone, Copy)]
pub struct State {
    phase: bool,
    expected: i64,
    pub pending: i64,
    /// Bytes still to come; negative when they came before they were announced.
    pub transactions: i64,
}

impl State {
    const FIELD: u32 = 21;
    /// The largest of each count that PTX allows.
    const MOST: i64 = (1 << 20) - 1;

    fn from_bits(bits: u64) -> Self {
        let field = |index: u32| (bits << (64 - (index + 1) * Self::FIELD)) as i64 >> (64 - Self::FIELD);
        Self { phase: bits >> 63 == 1, expected: field(0), pending: field(1), transactions: field(2) }
    }

    fn bits(self) -> u64 {
        let field = |value: i64, index: u32| (value as u64 & ((1 << Self::FIELD) - 1)) << (index * Self::FIELD);
        u64::from(self.phase) << 63 | field(self.expected, 0) | field(self.pending, 1) | field(self.transactions, 2)
    }
}

/// One lane's address of something that must be in shared memory. A generic one is taken to be in `window`.
pub fn in_shared(context: &Context<'_>, at: &Address, window: Space, lane: usize) -> Result<(Space, u64), Stop> {
    match (at.space, context.address(at, lane)) {
        (Space::Generic, address) if address >> 32 == SHARED_WINDOW >> 32 => Ok((window, address)),
        (space @ (Space::Shared | Space::Cluster), address) => Ok((space, address)),
        (_, address) => Err(stop(lane, FaultKind::InvalidAddressSpace(address))),
    }
}

/// Changes a barrier, starts its next phase if this one is over, and gives its earlier bits.
pub fn update(
    context: &mut Context<'_>,
    (space, address): (Space, u64),
    lane: usize,
    change: impl Fn(&mut State),
) -> Result<u64, Stop> {
    let old = context.read(space, address, 8, lane)?;
    let mut state = State::from_bits(old);
    change(&mut state);
    let is_complete = state.pending == 0 && state.transactions == 0;
    let is_in_range = (0..=State::MOST).contains(&state.pending) && state.transactions.abs() <= State::MOST;
    if is_complete {
        (state.phase, state.pending) = (!state.phase, state.expected);
    }
    let change = match state.pending {
        _ if is_complete => Some(MbarrierChange::Completed),
        _ if !is_in_range => Some(MbarrierChange::Overflowed),
        0 => Some(MbarrierChange::AwaitsBytes(state.transactions)),
        _ => None,
    };
    if let Some(((location, observer), change)) =
        context.location(space, address).zip(context.observer.as_mut()).zip(change)
    {
        observer.mbarrier_changed(location, change);
    }
    context.write(space, address, &state.bits().to_le_bytes(), lane)?;
    Ok(old)
}

impl Lowering<'_> {
    pub(super) fn mbarrier(&mut self, operands: &[Operand], Mbarrier { op, space, .. }: Mbarrier) -> Option<()> {
        use MbarrierOp::*;
        let one = Operand::int(1);
        let (result, at, count) = match (op, operands) {
            (PendingCount, _) => {
                return self
                    .lanewise(operands, &[Type::U32, Type::B64], |[bits, ..]| State::from_bits(bits).pending as u64);
            }
            (Wait { by_parity }, _) => return self.test_phase(operands, space, by_parity),
            (Invalidate, [at]) => return self.invalidate(at, space),
            (ArriveAfterCopies { increments }, [at]) => return self.arrive_after_copies(at, space, increments),
            (Init | ExpectBytes | CompleteBytes, [at, count]) => (&Operand::Sink, at, count),
            (Arrive { .. }, [result, at, rest @ ..]) => (result, at, rest.first().unwrap_or(&one)),
            _ => return None,
        };
        let (initializes, arrives, drops) =
            (op == Init, matches!(op, Arrive { .. }), matches!(op, Arrive { drops: true, .. }));
        // Another block's barrier can only be signalled.
        let window = if initializes || *result != Operand::Sink { Space::Shared } else { Space::Cluster };
        let (at, count) = (self.address(at, space)?, self.value(count, Type::U32)?);
        let result = Value::new(self.target(result, Type::B64)?, Type::B64);
        let bytes =
            i64::from(matches!(op, ExpectBytes | Arrive { expects_bytes: true, .. })) - i64::from(op == CompleteBytes);
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let count = context.registers.get(count, lane) as i64;
                let old = update(context, in_shared(context, &at, window, lane)?, lane, |state| {
                    // Where the operand counts bytes, one thread arrives.
                    let arrivals = i64::from(arrives) * if bytes == 0 { count } else { 1 };
                    state.transactions += bytes * count;
                    state.pending -= arrivals;
                    state.expected -= i64::from(drops) * arrivals;
                    if initializes {
                        *state = State { phase: false, expected: count, pending: count, transactions: 0 };
                    }
                })?;
                context.registers.set(result, lane, old);
            }
            Ok(())
        });
        Some(())
    }

    /// `cp.async.mbarrier.arrive`. The copies are complete already.
    fn arrive_after_copies(&mut self, at: &Operand, space: Space, increments: bool) -> Option<()> {
        let (at, arrivals) = (self.address(at, space)?, i64::from(!increments));
        self.step(move |context, lanes| {
            each(lanes).try_for_each(|lane| {
                let barrier = in_shared(context, &at, Space::Shared, lane)?;
                update(context, barrier, lane, |state| state.pending -= arrivals).map(drop)
            })
        });
        Some(())
    }

    fn invalidate(&mut self, at: &Operand, space: Space) -> Option<()> {
        let at = self.address(at, space)?;
        self.step(move |context, lanes| {
            each(lanes).try_for_each(|lane| {
                let (space, address) = in_shared(context, &at, Space::Shared, lane)?;
                context.pointer(space, address, 8, AccessKind::Write, lane).map(drop)
            })
        });
        Some(())
    }

    fn test_phase(&mut self, operands: &[Operand], space: Space, by_parity: bool) -> Option<()> {
        let [result, at, awaited, ..] = operands else { return None };
        let (ty, bit) = if by_parity { (Type::U32, 0) } else { (Type::B64, 63) };
        let (result, at, awaited) =
            (self.target_predicate(result)?, self.address(at, space)?, self.value(awaited, ty)?);
        self.step(move |context, lanes| {
            let mut over = 0;
            for lane in each(lanes) {
                let (space, address) = in_shared(context, &at, Space::Shared, lane)?;
                let state = State::from_bits(context.read(space, address, 8, lane)?);
                over |= u32::from(u64::from(state.phase) != context.registers.get(awaited, lane) >> bit & 1) << lane;
            }
            context.warp.failed = lanes & !over;
            if over != lanes {
                context.spin_on_barrier(lanes & !over, Activity::MemoryBarrier);
            }
            context.registers.set_predicate(result, over, lanes);
            Ok(())
        });
        Some(())
    }
}
