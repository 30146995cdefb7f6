//! `mbarrier`: a barrier in 8 bytes of shared memory, which counts arrivals and bytes.

use ptxsan_ptx::{Instruction, Operand, Type};

use super::access::is_plain;
use super::operands::space_of;
use super::{Decoder, one_of};
use crate::context::{Context, Stop, stop};
use crate::memory::{Access, Address, SHARED_WINDOW, Space};
use crate::registers::{Value, each};
use crate::{Activity, FaultKind};

const OPERATIONS: &str = "init inval arrive arrive_drop expect_tx complete_tx test_wait try_wait pending_count";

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
    if state.pending == 0 && state.transactions == 0 {
        (state.phase, state.pending) = (!state.phase, state.expected);
    }
    context.write(space, address, &state.bits().to_le_bytes(), lane)?;
    Ok(old)
}

impl Decoder<'_> {
    pub(super) fn memory_barrier(&mut self, it: &Instruction) -> Option<()> {
        is_plain(it, &format!("{OPERATIONS} noComplete parity")).then_some(())?;
        let name = one_of(it, "arrive arrive_drop").or_else(|| one_of(it, OPERATIONS))?;
        let one = Operand::int(1);
        let (result, at, count) = match (name, &it.operands[..]) {
            ("pending_count", _) => {
                return self.lanewise(&it.operands, &[Type::U32, Type::B64], |[bits, ..]| {
                    State::from_bits(bits).pending as u64
                });
            }
            ("test_wait" | "try_wait", _) => return self.test_phase(it),
            ("inval", [at]) => return self.invalidate(it, at),
            ("init" | "expect_tx" | "complete_tx", [at, count]) => (&Operand::Sink, at, count),
            ("arrive" | "arrive_drop", [result, at, rest @ ..]) => (result, at, rest.first().unwrap_or(&one)),
            _ => return None,
        };
        let (initializes, arrives, drops) = (name == "init", name.starts_with("arrive"), name == "arrive_drop");
        // Another block's barrier can only be signalled.
        let window = if initializes || *result != Operand::Sink { Space::Shared } else { Space::Cluster };
        let (at, count) = (self.address(at, space_of(it)?)?, self.value(count, Type::U32)?);
        let result = Value::new(self.target(result, Type::B64)?, Type::B64);
        let bytes = i64::from(it.has("expect_tx")) - i64::from(it.has("complete_tx"));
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

    fn invalidate(&mut self, it: &Instruction, at: &Operand) -> Option<()> {
        let at = self.address(at, space_of(it)?)?;
        self.step(move |context, lanes| {
            each(lanes).try_for_each(|lane| {
                let (space, address) = in_shared(context, &at, Space::Shared, lane)?;
                context.pointer(space, address, 8, Access::Write, lane).map(drop)
            })
        });
        Some(())
    }

    fn test_phase(&mut self, it: &Instruction) -> Option<()> {
        let [result, at, awaited, ..] = &it.operands[..] else { return None };
        let (ty, bit) = if it.has("parity") { (Type::U32, 0) } else { (Type::B64, 63) };
        let (result, at, awaited) =
            (self.target_predicate(result)?, self.address(at, space_of(it)?)?, self.value(awaited, ty)?);
        self.step(move |context, lanes| {
            let mut over = 0;
            for lane in each(lanes) {
                let (space, address) = in_shared(context, &at, Space::Shared, lane)?;
                let state = State::from_bits(context.read(space, address, 8, lane)?);
                over |= u32::from(u64::from(state.phase) != context.registers.get(awaited, lane) >> bit & 1) << lane;
            }
            if over != lanes {
                context.wait_in_vain(lanes & !over, Activity::MemoryBarrier);
            }
            context.registers.set_predicate(result, over, lanes);
            Ok(())
        });
        Some(())
    }
}
