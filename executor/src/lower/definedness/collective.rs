//! Shadows through the exchanges within a warp. A lane offers its shadow as it arrives, and gets its result's with the value.

use ptxsan_ptx::op::{ShuffleMode, VoteMode, Warp, WarpOp};
use ptxsan_ptx::{Instruction, Operand, Type};

use crate::code::Exchange;
use crate::context::Context;
use crate::definedness::Cell;
use crate::lower::Lowering;
use crate::lower::collective::shuffled_lanes;
use crate::lower::operands::pair;
use crate::registers::{LANES, Mask, Slot, each};
use crate::tracker::{Shadow, Source, Use};

/// The lanes that `lane` exchanges with. With no member mask, that is all that are there.
fn peers(context: &Context<'_>, members: Option<Slot>, exchange: &Exchange, lane: usize) -> Mask {
    members.map_or(!0, |members| context.registers.row(members).0[lane]) & exchange.present
}

impl Lowering<'_> {
    pub(super) fn follow_collective(&mut self, it: &Instruction, Warp { op, has_member_mask }: Warp) -> Option<()> {
        let (mut sources, mut members) = (it.sources(), None);
        if has_member_mask {
            let mask = sources.split_off_last()?;
            let cells = self.registers_of(std::slice::from_ref(mask));
            self.uses(cells, Use::Barrier, |_| !0);
            members = Some(self.source(mask, Type::B32)?.slot);
        }
        let results = self.registers_of(it.destinations());
        let Some(given) = sources.first() else {
            self.define_all(results);
            return Some(());
        };
        let zero = Cell::Predicate(crate::registers::Predicate::TRUE);
        let given = self.registers_of(std::slice::from_ref(given)).first().copied().unwrap_or(zero);
        self.follow(move |context, lanes| context.warp.shadow.offer(given, lanes));
        if let WarpOp::Shuffle(mode) = op {
            return self.follow_shuffle(it.destinations().first()?, sources, members, mode);
        }
        self.collective_shadow = Some(Box::new(move |context, lanes, exchange| {
            for lane in each(if context.warp.shadow.is_active { lanes } else { 0 }) {
                let peers = peers(context, members, exchange, lane);
                let shadow = &mut context.warp.shadow;
                let undefined = peers & shadow.offered_lanes();
                let cause = each(undefined).map(|peer| shadow.offered_by(peer)).fold(Shadow::DEFINED, Shadow::or);
                let (agree, disagree) =
                    (peers & !undefined & exchange.predicate, peers & !undefined & !exchange.predicate);
                let result = match op {
                    WarpOp::Vote(VoteMode::Ballot) => cause.map(|_| undefined.into()),
                    WarpOp::Vote(VoteMode::Any) if agree != 0 => Shadow::DEFINED,
                    WarpOp::Vote(VoteMode::All) if disagree != 0 => Shadow::DEFINED,
                    WarpOp::MatchAny(_) if undefined >> lane & 1 == 0 => cause.computed().map(|_| undefined.into()),
                    _ => cause.computed(),
                };
                results.iter().for_each(|&cell| shadow.set(cell, lane, result));
            }
        }));
        Some(())
    }

    fn follow_shuffle(
        &mut self,
        results: &Operand,
        sources: &[Operand],
        members: Option<Slot>,
        mode: ShuffleMode,
    ) -> Option<()> {
        let [_, distance, bounds] = sources else { return None };
        let [result, in_range] = pair(results).map(|it| self.registers_of(std::slice::from_ref(it)));
        let (controls, line) = (self.registers_of(&sources[1..]), self.line);
        let (distance, bounds) = (self.source(distance, Type::B32)?.slot, self.source(bounds, Type::B32)?.slot);
        self.collective_shadow = Some(Box::new(move |context, lanes, exchange| {
            let is_whole = lanes == !0 && peers(context, members, exchange, 0) == !0;
            if is_whole && !context.warp.shadow.is_active {
                return;
            }
            let from = shuffled_lanes(&context.registers, mode, distance, bounds);
            for lane in each(lanes) {
                let (from, shadow) = (from.0[lane] as usize % LANES, &context.warp.shadow);
                // Only the low bits of the lane or the distance count.
                let control = controls.iter().map(|&cell| shadow.get(cell, lane).map(|bits| bits & 0x1f1f));
                let control = control.fold(Shadow::DEFINED, Shadow::or).computed();
                let peers = peers(context, members, exchange, lane);
                let value = match peers >> from & 1 {
                    1 => shadow.offered_by(from),
                    // A mask that lacks its caller is a finding of its own.
                    _ if peers >> lane & 1 == 0 => Shadow::DEFINED,
                    _ => Shadow { bits: !0, origin: context.origin((lane, line), Source::Shuffle) },
                };
                result.iter().for_each(|&cell| context.warp.shadow.set(cell, lane, control.or(value)));
                in_range.iter().for_each(|&cell| context.warp.shadow.set(cell, lane, control));
            }
        }));
        Some(())
    }
}
