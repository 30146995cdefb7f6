//! `cp.async` and `mbarrier`. A copy is done by the time its instruction is, so waiting for one takes no time.

use ptxsan_ptx::{Constant, Instruction, Operand, Type};

use super::access::is_plain;
use super::operands::space_of;
use super::{Decoder, one_of};
use crate::exec::context::{Context, Stop};
use crate::exec::memory::{Access, Address, Space};
use crate::exec::registers::{Predicate, Value, each};

/// The 64 opaque bits of an `mbarrier`, and of the state that arriving gives.
#[derive(Clone, Copy)]
struct State {
    phase: bool,
    expected: i64,
    pending: i64,
    /// Bytes still to come; negative when they came before they were announced.
    transactions: i64,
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

/// Changes one lane's barrier, starts its next phase if this one is over, and gives its earlier bits.
fn update(context: &mut Context<'_>, at: &Address, lane: usize, change: impl Fn(&mut State)) -> Result<u64, Stop> {
    let address = context.address(at, lane);
    let old = context.read(at.space, address, 8, lane)?;
    let mut state = State::from_bits(old);
    change(&mut state);
    if state.pending == 0 && state.transactions == 0 {
        (state.phase, state.pending) = (!state.phase, state.expected);
    }
    context.write(at.space, address, &state.bits().to_le_bytes(), lane)?;
    Ok(old)
}

/// Copies the first `filled` of `size` bytes for one lane, and zeros the rest.
fn copy(
    context: &mut Context<'_>,
    [to, from]: [(Space, u64); 2],
    size: usize,
    filled: usize,
    lane: usize,
) -> Result<(), Stop> {
    let mut bytes = [0; 16];
    if filled == size {
        let source = context.pointer(from.0, from.1, size as u32, Access::Read, lane)?;
        // SAFETY: `pointer` vouches for `size` bytes, and the slice has as many.
        unsafe { source.copy_to_nonoverlapping(bytes[..size].as_mut_ptr(), size) };
    } else {
        for (offset, byte) in (0..).zip(&mut bytes[..filled]) {
            *byte = context.read(from.0, from.1.wrapping_add(offset), 1, lane)? as u8;
        }
    }
    context.write(to.0, to.1, &bytes[..size], lane)
}

impl Decoder<'_> {
    pub(super) fn async_copy(&mut self, it: &Instruction) -> Option<()> {
        if one_of(it, "commit_group wait_group wait_all").is_some() {
            return Some(());
        } else if it.has("bulk") {
            return self.bulk_copy(it);
        } else if it.has("mbarrier") {
            let (at, arrivals) = (self.address(it.operands.first()?, space_of(it)?)?, i64::from(it.has("noinc")));
            self.step(move |context, lanes| {
                each(lanes).try_for_each(|lane| update(context, &at, lane, |state| state.pending -= arrivals).map(drop))
            });
            return Some(());
        }
        is_plain(it, "async").then_some(())?;
        let operands = &it.operands[..it.operands.len().saturating_sub(it.has("L2::cache_hint").into())];
        let [to, from, size @ Operand::Constant(Constant::Int(bytes @ (4 | 8 | 16))), rest @ ..] = operands else {
            return None;
        };
        let ends = [self.address(to, Space::Shared)?, self.address(from, Space::Global)?];
        let (filled, ignored) = match rest {
            [flag @ (Operand::Register(_) | Operand::Not(_))] if let Some(ignored) = self.predicate(flag) => {
                (size, ignored)
            }
            _ => (rest.first().unwrap_or(size), Predicate::TRUE.negated_if(true)),
        };
        let (filled, size) = (self.value(filled, Type::U32)?, *bytes as usize);
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let is_ignored = context.registers.test(ignored) >> lane & 1 == 1;
                let filled = if is_ignored { 0 } else { size.min(context.registers.get(filled, lane) as usize) };
                copy(context, ends.map(|at| (at.space, context.address(&at, lane))), size, filled, lane)?;
            }
            Ok(())
        });
        Some(())
    }

    fn bulk_copy(&mut self, it: &Instruction) -> Option<()> {
        if it.has("prefetch") {
            return Some(());
        }
        is_plain(it, "async bulk mbarrier bulk_group").then_some(())?;
        let spaces = it.modifiers().filter_map(|word| match word {
            "global" => Some(Space::Global),
            _ => word.starts_with("shared").then_some(Space::Shared),
        });
        let ([to, from, size, rest @ ..], &[to_space, from_space]) =
            (&it.operands[..], &spaces.collect::<Vec<_>>()[..])
        else {
            return None;
        };
        let (ends, size) =
            ([self.address(to, to_space)?, self.address(from, from_space)?], self.value(size, Type::U32)?);
        let barrier = if it.has("bulk_group") { None } else { Some(self.address(rest.first()?, Space::Shared)?) };
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let size = context.registers.get(size, lane);
                for offset in (0..size).step_by(16) {
                    copy(
                        context,
                        ends.map(|at| (at.space, context.address(&at, lane).wrapping_add(offset))),
                        16,
                        16,
                        lane,
                    )?;
                }
                if let Some(barrier) = &barrier {
                    update(context, barrier, lane, |state| state.transactions -= size as i64)?;
                }
            }
            Ok(())
        });
        Some(())
    }

    pub(super) fn memory_barrier(&mut self, it: &Instruction) -> Option<()> {
        let name = it.modifiers().next()?;
        let one = Operand::int(1);
        let (result, at, count) = match (name, &it.operands[..]) {
            ("pending_count", _) => {
                return self.lanewise(&it.operands, &[Type::U32, Type::B64], |[bits, ..]| {
                    State::from_bits(bits).pending as u64
                });
            }
            ("test_wait" | "try_wait", _) => return self.test_phase(it),
            ("inval", _) => return Some(()),
            ("init" | "expect_tx" | "complete_tx", [at, count]) => (&Operand::Sink, at, count),
            ("arrive" | "arrive_drop", [result, at, rest @ ..]) => (result, at, rest.first().unwrap_or(&one)),
            _ => return None,
        };
        let (at, count) = (self.address(at, space_of(it)?)?, self.value(count, Type::U32)?);
        let result = Value::new(self.target(result, Type::B64)?, Type::B64);
        let (initializes, arrives, drops) = (name == "init", name.starts_with("arrive"), name == "arrive_drop");
        let bytes = i64::from(it.has("expect_tx")) - i64::from(it.has("complete_tx"));
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let count = context.registers.get(count, lane) as i64;
                let old = update(context, &at, lane, |state| {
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

    fn test_phase(&mut self, it: &Instruction) -> Option<()> {
        let [result, at, awaited, ..] = &it.operands[..] else { return None };
        let (ty, bit) = if it.has("parity") { (Type::U32, 0) } else { (Type::B64, 63) };
        let (result, at, awaited) =
            (self.target_predicate(result)?, self.address(at, space_of(it)?)?, self.value(awaited, ty)?);
        self.step(move |context, lanes| {
            let mut over = 0;
            for lane in each(lanes) {
                let state = State::from_bits(context.read(at.space, context.address(&at, lane), 8, lane)?);
                over |= u32::from(u64::from(state.phase) != context.registers.get(awaited, lane) >> bit & 1) << lane;
            }
            if over != lanes {
                context.poll();
            }
            context.registers.set_predicate(result, over, lanes);
            Ok(())
        });
        Some(())
    }
}
