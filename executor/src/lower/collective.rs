//! Instructions in which threads meet: barriers, and the exchanges within a warp.

use std::mem::discriminant;

use ptxsan_ptx::Type::{B32, F32, S32};
use ptxsan_ptx::op::{
    self, AtomicOp, BarrierReduction, ClusterBarrier, ShuffleMode, VoteMode, Warp, WarpOp, WarpReduction,
};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use super::operands::pair;
use super::real::extreme;
use super::vector::canonical;
use crate::code::{Action, Barrier, Collective, Contribution, Exchange, Reduction};
use crate::registers::{Mask, Registers, Row, Slot, Span, each, lanes_where, words};

/// The lanes that `lane` exchanges with.
fn peers(registers: &Registers, members: Slot, exchange: &Exchange, lane: usize) -> Mask {
    registers.row(members).0[lane] & exchange.present
}

/// The lane that each lane reads in a shuffle. Bit 5 marks one that keeps its own value.
#[inline(always)]
pub fn shuffled_lanes(registers: &Registers, mode: ShuffleMode, distance: Slot, bounds: Slot) -> Row {
    let (distance, bounds) = (registers.row(distance), registers.row(bounds));
    Row::from_fn(|lane| {
        let (distance, segment) = (distance.0[lane] as i32 & 31, bounds.0[lane] as i32 >> 8 & 31);
        let (bound, lane) = (bounds.0[lane] as i32 & 31 & !segment, lane as i32);
        let origin = match mode {
            ShuffleMode::Up => lane - distance,
            ShuffleMode::Down => lane + distance,
            ShuffleMode::Butterfly => lane ^ distance,
            ShuffleMode::Index => lane & segment | distance & !segment,
        };
        let limit = lane & segment | bound;
        (if (mode == ShuffleMode::Up && origin >= limit) || (mode != ShuffleMode::Up && origin <= limit) {
            origin
        } else {
            lane | 32
        }) as u32
    })
}

impl Lowering<'_> {
    fn collective(
        &mut self,
        op: Option<WarpOp>,
        members: Slot,
        contribution: Contribution,
        finish: impl Fn(&mut Registers, Mask, &Exchange) + Send + Sync + 'static,
    ) {
        let shadow = self.collective_shadow.take();
        self.emit(Action::Collective(Box::new(Collective {
            kind: op.as_ref().map(discriminant),
            members,
            contribution,
            finish: Box::new(finish),
            shadow,
        })));
    }

    /// Waits for the whole warp, as `.sync.aligned` instructions do.
    pub(super) fn converge(&mut self) {
        let all = self.constant(!0).slot;
        self.collective(None, all, Contribution::Nothing, |_, _, _| {});
    }

    /// With no `.sync`, the members are the lanes that are running.
    pub(super) fn warp(&mut self, mut operands: &[Operand], Warp { op, has_member_mask }: Warp) -> Option<()> {
        let members = match has_member_mask {
            true => self.source(operands.split_off_last()?, B32)?.slot,
            false => {
                let members = self.scratch(1).slot;
                self.write_active_lanes(members);
                members
            }
        };
        match op {
            WarpOp::Barrier => {
                self.collective(Some(op), members, Contribution::Nothing, |_, _, _| {});
                Some(())
            }
            WarpOp::Shuffle(mode) => self.shuffle(operands, members, mode),
            WarpOp::Vote(mode) => self.vote(operands, members, mode),
            WarpOp::MatchAny(ty) | WarpOp::MatchAll(ty) => self.match_lanes(operands, members, op, ty),
            WarpOp::Reduce(reduction) => self.reduce(operands, members, reduction),
            WarpOp::Elect => self.elect(operands, members),
        }
    }

    fn write_active_lanes(&mut self, result: Slot) {
        self.step(move |context, lanes| {
            context.registers.write(result, &Row::splat(lanes), lanes);
            Ok(())
        });
    }

    pub(super) fn active_mask(&mut self, operands: &[Operand]) -> Option<()> {
        let result = self.target(operands.first()?, B32)?.slot;
        self.write_active_lanes(result);
        Some(())
    }

    fn elect(&mut self, operands: &[Operand], members: Slot) -> Option<()> {
        let [result, elected] = pair(operands.first()?);
        let (result, elected) = (self.target(result, B32)?.slot, self.target_predicate(elected)?);
        self.collective(Some(WarpOp::Elect), members, Contribution::Nothing, move |registers, lanes, exchange| {
            let leaders = Row::from_fn(|lane| peers(registers, members, exchange, lane).trailing_zeros());
            registers.write(result, &leaders, lanes);
            registers.set_predicate(elected, lanes_where(|lane| leaders.0[lane] == lane as u32), lanes);
        });
        Some(())
    }

    fn shuffle(&mut self, operands: &[Operand], members: Slot, mode: ShuffleMode) -> Option<()> {
        let [results, value, distance, bounds] = operands else { return None };
        let [result, in_range] = pair(results);
        let (result, in_range) = (self.target(result, B32)?.slot, self.target_predicate(in_range)?);
        let (distance, bounds) = (self.source(distance, B32)?.slot, self.source(bounds, B32)?.slot);
        let contribution = Contribution::Words(Span { words: 1, ..self.source(value, B32)? });
        self.collective(Some(WarpOp::Shuffle(mode)), members, contribution, move |registers, lanes, exchange| {
            let origins = shuffled_lanes(registers, mode, distance, bounds);
            registers.write(result, &Row::from_fn(|lane| exchange.words[0].0[origins.0[lane] as usize % 32]), lanes);
            registers.set_predicate(in_range, lanes_where(|lane| origins.0[lane] < 32), lanes);
        });
        Some(())
    }

    fn vote(&mut self, operands: &[Operand], members: Slot, mode: VoteMode) -> Option<()> {
        let [result, vote] = operands else { return None };
        let contribution = Contribution::Predicate(self.predicate(vote)?);
        let (passes_unanimous, passes_split, passes_none) = match mode {
            VoteMode::All => (true, false, false),
            VoteMode::Any => (true, true, false),
            VoteMode::Uniform => (true, false, true),
            VoteMode::Ballot => {
                let result = self.target(result, B32)?.slot;
                self.collective(Some(WarpOp::Vote(mode)), members, contribution, move |registers, lanes, exchange| {
                    let ballots = Row::from_fn(|lane| peers(registers, members, exchange, lane) & exchange.predicate);
                    registers.write(result, &ballots, lanes);
                });
                return Some(());
            }
        };
        let result = self.target_predicate(result)?;
        self.collective(Some(WarpOp::Vote(mode)), members, contribution, move |registers, lanes, exchange| {
            let passes = lanes_where(|lane| match peers(registers, members, exchange, lane) {
                peers if peers & exchange.predicate == 0 => passes_none,
                peers if peers & !exchange.predicate == 0 => passes_unanimous,
                _ => passes_split,
            });
            registers.set_predicate(result, passes, lanes);
        });
        Some(())
    }

    fn match_lanes(&mut self, operands: &[Operand], members: Slot, op: WarpOp, ty: Type) -> Option<()> {
        let ([results, value], ..=8) = (operands, ty.size()) else { return None };
        let [result, unanimous] = pair(results);
        let (result, unanimous) = (self.target(result, B32)?.slot, self.target_predicate(unanimous)?);
        let contribution = Contribution::Words(Span { words: words(ty.size()), ..self.source(value, ty)? });
        let needs_all = op == WarpOp::MatchAll(ty);
        self.collective(Some(op), members, contribution, move |registers, lanes, exchange| {
            let [low, high] = &exchange.words;
            let matches = Row::from_fn(|lane| {
                let peers = peers(registers, members, exchange, lane);
                let alike =
                    peers & lanes_where(|other| (low.0[other] == low.0[lane]) & (high.0[other] == high.0[lane]));
                if needs_all && alike != peers { 0 } else { alike }
            });
            registers.write(result, &matches, lanes);
            registers.set_predicate(unanimous, lanes_where(|lane| matches.0[lane] != 0), lanes);
        });
        Some(())
    }

    /// `redux`
    fn reduce(&mut self, operands: &[Operand], members: Slot, reduction: WarpReduction) -> Option<()> {
        use AtomicOp::*;
        let ([result, value], WarpReduction { op, ty, .. }) = (operands, reduction) else { return None };
        let (kept, keeps_nan) = (if reduction.compares_magnitudes { !0 >> 1 } else { !0 }, reduction.propagates_nan);
        let combine = move |a: u32, b: u32| match (op, ty) {
            (_, F32) => {
                let [a, b] = [a, b].map(|bits| f64::from(f32::from_bits(bits & kept)));
                let is_nan = keeps_nan && (a.is_nan() || b.is_nan());
                canonical(if is_nan { f32::NAN } else { extreme(a, b, op == Max) as f32 }) as u32
            }
            (Add, _) => a.wrapping_add(b),
            (Min, S32) => (a as i32).min(b as i32) as u32,
            (Max, S32) => (a as i32).max(b as i32) as u32,
            (Min, _) => a.min(b),
            (Max, _) => a.max(b),
            (And, _) => a & b,
            (Or, _) => a | b,
            _ => a ^ b,
        };
        let (result, contribution) =
            (self.target(result, B32)?.slot, Contribution::Words(Span { words: 1, ..self.source(value, B32)? }));
        self.collective(
            Some(WarpOp::Reduce(reduction)),
            members,
            contribution,
            move |registers, mut lanes, exchange| {
                while let Some(lane) = each(lanes).next() {
                    let team = peers(registers, members, exchange, lane);
                    let total = each(team).map(|peer| exchange.words[0].0[peer]).reduce(combine);
                    // A lone float, too, loses its sign or its NaN's payload.
                    let total = total.map(|total| if ty == F32 { combine(total, total) } else { total });
                    let served = lanes & (team | 1 << lane);
                    registers.write(result, &Row::splat(total.unwrap_or(0)), served);
                    lanes &= !served;
                }
            },
        );
        Some(())
    }

    pub(super) fn cluster_barrier(&mut self, ClusterBarrier { waits, .. }: ClusterBarrier) -> Option<()> {
        let threads = self.constant(0).slot;
        self.emit(Action::Barrier(Box::new(Barrier { id: None, threads, waits, reduction: None, is_named: true })));
        Some(())
    }

    pub(super) fn barrier(&mut self, operands: &[Operand], barrier: op::Barrier) -> Option<()> {
        let (operands, reduction) = match (operands, barrier.reduction) {
            (operands, None) => (operands, None),
            ([result, operands @ .., vote], Some(kind)) => {
                let reduction = match kind {
                    BarrierReduction::Popc => Reduction::Count(self.target(result, B32)?.slot),
                    BarrierReduction::And => Reduction::All(self.target_predicate(result)?),
                    BarrierReduction::Or => Reduction::Any(self.target_predicate(result)?),
                };
                (operands, Some((self.predicate(vote)?, reduction)))
            }
            _ => return None,
        };
        let id = Some(self.source(operands.first()?, B32)?.slot);
        let threads = self.source(operands.get(1).unwrap_or(&Operand::int(0)), B32)?.slot;
        self.emit(Action::Barrier(Box::new(Barrier { id, threads, waits: barrier.waits, reduction, is_named: true })));
        Some(())
    }
}
