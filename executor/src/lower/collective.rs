//! Instructions in which threads meet: barriers, and the exchanges within a warp.

use ptxsan_ptx::Type::{B32, F32, S32};
use ptxsan_ptx::{Instruction, Operand};

use super::operands::pair;
use super::real::extreme;
use super::vector::canonical;
use super::{Decoder, last_type, one_of, only};
use crate::code::{Action, Barrier, Collective, Exchange, Offer, Reduction};
use crate::registers::{Mask, Registers, Row, Slot, Span, each, lanes_where, words};

/// The lanes that `lane` exchanges with.
fn peers(registers: &Registers, members: Slot, exchange: &Exchange, lane: usize) -> Mask {
    registers.row(members).0[lane] & exchange.present
}

impl Decoder<'_> {
    fn collective(
        &mut self,
        opcode: &'static str,
        members: Slot,
        offer: Offer,
        finish: impl Fn(&mut Registers, Mask, &Exchange) + Send + Sync + 'static,
    ) {
        self.emit(Action::Collective(Box::new(Collective { opcode, members, offer, finish: Box::new(finish) })));
    }

    /// Waits for the whole warp, as `.sync.aligned` instructions do.
    pub(super) fn converge(&mut self) {
        let all = self.constant(!0).slot;
        self.collective("aligned", all, Offer::Nothing, |_, _, _| {});
    }

    /// The member mask, and the operands before it. With no `.sync`, the members are the lanes that are running.
    fn members<'i>(&mut self, it: &'i Instruction) -> Option<(Slot, &'i [Operand])> {
        if it.has("sync") {
            let (members, rest) = it.operands.split_last()?;
            return Some((self.source(members, B32)?.slot, rest));
        }
        let members = self.scratch(1).slot;
        self.active_mask(members);
        Some((members, &it.operands))
    }

    fn active_mask(&mut self, result: Slot) {
        self.step(move |context, lanes| {
            context.registers.write(result, &Row::splat(lanes), lanes);
            Ok(())
        });
    }

    /// `activemask` and `elect`
    pub(super) fn census(&mut self, it: &Instruction) -> Option<()> {
        let [result, elected] = pair(it.operands.first()?);
        let (result, elected) = (self.target(result, B32)?.slot, self.target_predicate(elected)?);
        if it.opcode() == "activemask" {
            self.active_mask(result);
            return Some(());
        }
        let (members, _) = self.members(it)?;
        self.collective("elect", members, Offer::Nothing, move |registers, lanes, exchange| {
            let leaders = Row::from_fn(|lane| peers(registers, members, exchange, lane).trailing_zeros());
            registers.write(result, &leaders, lanes);
            registers.set_predicate(elected, lanes_where(|lane| leaders.0[lane] == lane as u32), lanes);
        });
        Some(())
    }

    pub(super) fn shuffle(&mut self, it: &Instruction) -> Option<()> {
        let (members, [results, value, distance, bounds]) = self.members(it)? else { return None };
        let [result, in_range] = pair(results);
        let (result, in_range) = (self.target(result, B32)?.slot, self.target_predicate(in_range)?);
        let (distance, bounds) = (self.source(distance, B32)?.slot, self.source(bounds, B32)?.slot);
        let offer = Offer::Words(Span { words: 1, ..self.source(value, B32)? });
        let mode = one_of(it, "up down bfly idx")?.as_bytes()[0];
        self.collective("shfl", members, offer, move |registers, lanes, exchange| {
            let (distance, bounds) = (registers.row(distance), registers.row(bounds));
            let origins = Row::from_fn(|lane| {
                let (distance, segment) = (distance.0[lane] as i32 & 31, bounds.0[lane] as i32 >> 8 & 31);
                let (bound, lane) = (bounds.0[lane] as i32 & 31 & !segment, lane as i32);
                let origin = match mode {
                    b'u' => lane - distance,
                    b'd' => lane + distance,
                    b'b' => lane ^ distance,
                    _ => lane & segment | distance & !segment,
                };
                let limit = lane & segment | bound;
                // Bit 5 marks a lane that keeps its own value.
                (if (mode == b'u' && origin >= limit) || (mode != b'u' && origin <= limit) {
                    origin
                } else {
                    lane | 32
                }) as u32
            });
            registers.write(result, &Row::from_fn(|lane| exchange.words[0].0[origins.0[lane] as usize % 32]), lanes);
            registers.set_predicate(in_range, lanes_where(|lane| origins.0[lane] < 32), lanes);
        });
        Some(())
    }

    pub(super) fn vote(&mut self, it: &Instruction) -> Option<()> {
        let (members, [result, vote]) = self.members(it)? else { return None };
        let offer = Offer::Predicate(self.predicate(vote)?);
        let (passes_unanimous, passes_split, passes_none) = match one_of(it, "ballot all any uni")? {
            "all" => (true, false, false),
            "any" => (true, true, false),
            "uni" => (true, false, true),
            _ => {
                let result = self.target(result, B32)?.slot;
                self.collective("vote", members, offer, move |registers, lanes, exchange| {
                    let ballots = Row::from_fn(|lane| peers(registers, members, exchange, lane) & exchange.predicate);
                    registers.write(result, &ballots, lanes);
                });
                return Some(());
            }
        };
        let result = self.target_predicate(result)?;
        self.collective("vote", members, offer, move |registers, lanes, exchange| {
            let passes = lanes_where(|lane| match peers(registers, members, exchange, lane) {
                peers if peers & exchange.predicate == 0 => passes_none,
                peers if peers & !exchange.predicate == 0 => passes_unanimous,
                _ => passes_split,
            });
            registers.set_predicate(result, passes, lanes);
        });
        Some(())
    }

    pub(super) fn match_lanes(&mut self, it: &Instruction) -> Option<()> {
        let (members, [results, value]) = self.members(it)? else { return None };
        let ([result, unanimous], ty) = (pair(results), last_type(it).filter(|ty| ty.size() <= 8)?);
        let (result, unanimous) = (self.target(result, B32)?.slot, self.target_predicate(unanimous)?);
        let offer = Offer::Words(Span { words: words(ty.size()), ..self.source(value, ty)? });
        let needs_all = one_of(it, "any all")? == "all";
        self.collective("match", members, offer, move |registers, lanes, exchange| {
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
    pub(super) fn reduce(&mut self, it: &Instruction) -> Option<()> {
        only(it, "sync add min max and or xor abs NaN")?;
        let (members, [result, value]) = self.members(it)? else { return None };
        let (ty, name) = (last_type(it)?, one_of(it, "add min max and or xor")?);
        let (kept, keeps_nan) = (if it.has("abs") { !0 >> 1 } else { !0 }, it.has("NaN"));
        let combine = move |a: u32, b: u32| match (name, ty) {
            (_, F32) => {
                let [a, b] = [a, b].map(|bits| f64::from(f32::from_bits(bits & kept)));
                let is_nan = keeps_nan && (a.is_nan() || b.is_nan());
                canonical(if is_nan { f32::NAN } else { extreme(a, b, name == "max") as f32 }) as u32
            }
            ("add", _) => a.wrapping_add(b),
            ("min", S32) => (a as i32).min(b as i32) as u32,
            ("max", S32) => (a as i32).max(b as i32) as u32,
            ("min", _) => a.min(b),
            ("max", _) => a.max(b),
            ("and", _) => a & b,
            ("or", _) => a | b,
            _ => a ^ b,
        };
        let (result, offer) =
            (self.target(result, B32)?.slot, Offer::Words(Span { words: 1, ..self.source(value, B32)? }));
        self.collective("redux", members, offer, move |registers, mut lanes, exchange| {
            while let Some(lane) = each(lanes).next() {
                let team = peers(registers, members, exchange, lane);
                let total = each(team).map(|peer| exchange.words[0].0[peer]).reduce(combine);
                // A lone float, too, loses its sign or its NaN's payload.
                let total = total.map(|total| if ty == F32 { combine(total, total) } else { total });
                let served = lanes & (team | 1 << lane);
                registers.write(result, &Row::splat(total.unwrap_or(0)), served);
                lanes &= !served;
            }
        });
        Some(())
    }

    pub(super) fn barrier(&mut self, it: &Instruction) -> Option<()> {
        if it.has("cluster") {
            only(it, "cluster arrive wait aligned release relaxed acquire")?;
            let (threads, waits) = (self.constant(0).slot, one_of(it, "arrive wait")? == "wait");
            self.emit(Action::Barrier(Box::new(Barrier { id: None, threads, waits, reduction: None })));
            return Some(());
        }
        only(it, "cta warp sync arrive red aligned popc and or")?;
        if it.has("warp") {
            let (members, _) = self.members(it)?;
            self.collective("bar", members, Offer::Nothing, |_, _, _| {});
            return Some(());
        }
        let (operands, reduction) = match (&it.operands[..], one_of(it, "popc and or")) {
            (operands, None) => (operands, None),
            ([result, operands @ .., vote], Some(kind)) => {
                let reduction = match kind {
                    "popc" => Reduction::Count(self.target(result, B32)?.slot),
                    "and" => Reduction::All(self.target_predicate(result)?),
                    _ => Reduction::Any(self.target_predicate(result)?),
                };
                (operands, Some((self.predicate(vote)?, reduction)))
            }
            _ => return None,
        };
        let id = Some(self.source(operands.first()?, B32)?.slot);
        let threads = self.source(operands.get(1).unwrap_or(&Operand::int(0)), B32)?.slot;
        self.emit(Action::Barrier(Box::new(Barrier { id, threads, waits: !it.has("arrive"), reduction })));
        Some(())
    }
}
