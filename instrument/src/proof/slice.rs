//! Cuts a proof out of a kernel: the instructions that feed its addresses and its branches.

use std::ops::Range;

use ptxsan_ptx::cfg::{BlockId, Cfg};
use ptxsan_ptx::{Body, Function, Guard, Op as PtxOp, Operand, Reg, Statement};
use rustc_hash::FxHashMap;

use super::layout::Layout;
use super::program::{Block, Exit, Goal, Input, MAX_CARRIED, Op, Opcode, Proof, Slot};
use super::translate::{FIRST_INPUT, Translator, space_of};
use super::{Anchor, Obligation};
use crate::analysis::symbols::Objects;

/// More would not be evaluated within a launch's budget.
const MAX_OPS: usize = 20_000;

pub(super) struct Slicer<'a> {
    kernel: &'a Function,
    body: &'a Body,
    cfg: &'a Cfg,
    scopes: [&'a Objects; 2],
    writes: Vec<(Reg, usize)>,
}

/// Ops that are not yet in order, by their place in [`Translator::ops`].
struct Piece {
    /// Its block's position, its statement, and whether it is that statement's own work, which follows its accesses.
    place: (u32, usize, bool),
    ops: Range<usize>,
}

impl<'a> Slicer<'a> {
    pub fn new(kernel: &'a Function, body: &'a Body, cfg: &'a Cfg, scopes: [&'a Objects; 2]) -> Self {
        let mut writes = Vec::new();
        for (index, statement) in body.statements.iter().enumerate() {
            statement
                .instruction()
                .into_iter()
                .for_each(|found| found.for_each_written(|reg| writes.push((reg, index))));
        }
        writes.sort_unstable();
        Self { kernel, body, cfg, scopes, writes }
    }

    /// The proof of those obligations that are `wanted`, and for each obligation its goal, if it has one.
    pub fn slice(&self, obligations: &[Obligation], wanted: &[bool]) -> Option<(Proof, Vec<Option<u32>>)> {
        let Self { kernel, body, cfg, scopes, .. } = *self;
        let asked = || obligations.iter().enumerate().filter(|&(index, _)| wanted[index]);
        let layout = Layout::new(cfg, asked().map(|(_, obligation)| cfg.block_of(obligation.statement)))?;
        let mut translator = Translator {
            kernel,
            body,
            scopes,
            writes: &self.writes,
            inputs: [Input::Constant(1)].into_iter().collect(),
            variables: Default::default(),
            slots: body.registers.len() as Slot,
            ops: Vec::new(),
        };

        let (mut pieces, mut goals) = (Vec::new(), vec![None; obligations.len()]);
        for (index, obligation) in asked() {
            let (start, statement) = (translator.ops.len(), obligation.statement);
            let Some(position) = layout.position[cfg.block_of(statement)] else { continue };
            goals[index] = self.access(&mut translator, index, obligation);
            pieces.push(Piece { place: (position, statement, false), ops: start..translator.ops.len() });
        }
        let exits: Vec<Vec<Exit>> =
            layout.order.iter().map(|&block| self.exits(block, &layout, translator.slots)).collect();
        // Nothing writes this slot, so a branch on it may go either way.
        translator.slots += 1;
        self.gather(&mut translator, &layout, &exits, &mut pieces)?;
        pieces.sort_by_key(|piece| piece.place);

        let mut proof = Proof { required_block: required_block(kernel), ..Proof::default() };
        let (mut pieces, mut goal_of) = (pieces.into_iter().peekable(), vec![None; obligations.len()]);
        let mut versions = vec![0u32; translator.slots as usize];
        for (position, (&block, exits)) in (0..).zip(layout.order.iter().zip(exits)) {
            // Accesses at constant distances from one address stand or fall together.
            let mut alike = FxHashMap::default();
            let ranges = std::iter::from_fn(|| pieces.next_if(|piece| piece.place.0 == position));
            for mut op in ranges.flat_map(|piece| &translator.ops[piece.ops]).copied() {
                if let Some(slot) = op.writes() {
                    versions[slot as usize] += 1;
                    proof.ops.push(op);
                    continue;
                }
                let (obligation, new) = (op.3 as usize, proof.goals.len() as u32);
                let goal = goals[obligation].take()?;
                let values = op.4.map(|slot| (slot, versions.get(slot as usize).copied()));
                op.3 = *alike.entry((values, goal.space, goal.alignment, goal.skew, goal.part.clone())).or_insert(new);
                goal_of[obligation] = Some(op.3);
                if let Some(Goal { bytes, .. }) = proof.goals.get_mut(op.3 as usize) {
                    *bytes = bytes.start.min(goal.bytes.start)..bytes.end.max(goal.bytes.end);
                } else {
                    proof.goals.push(goal);
                    proof.ops.push(op);
                }
            }
            proof.blocks.push(Block(proof.ops.len() as u32, layout.loop_end[block], exits));
        }
        self.number_slots(&mut proof, &translator, &layout)?;
        (!proof.goals.is_empty()).then_some((proof, goal_of))
    }

    /// Adds the op that asks for an obligation, with the obligation's index as its destination.
    fn access(&self, translator: &mut Translator, index: usize, obligation: &Obligation) -> Option<Goal> {
        let &Obligation { statement, offset, alignment, .. } = obligation;
        let space = obligation.space.map_or(Some(None), |space| space_of(space).map(Some))?;
        let bits =
            obligation.base.register().map_or(Some(64), |reg| translator.width(reg)).filter(|&bits| bits >= 32)?;
        let mut address = translator.read(&obligation.base, bits)?;
        // In a generic access, a variable's name stands for its generic address.
        if let (Operand::Symbol(name, _), None) = (&obligation.base, space) {
            let (_, own) = translator.variable(name)?;
            address = translator.convert(address, own, true);
        }
        let mut guard = match self.body.statements[statement].instruction()?.guard {
            None => FIRST_INPUT,
            Some(Guard { predicate, negated: false }) => predicate.0,
            Some(Guard { predicate, negated: true }) => translator.op(Opcode::Not, 1, false, &[predicate.0]),
        };
        if let Some(touches) = obligation.touches_if.as_ref().and_then(|operand| translator.is_not_zero(operand)) {
            guard = translator.op(Opcode::And, 1, false, &[guard, touches]);
        }
        let (anchor, part) = match &obligation.anchor {
            Anchor::Parameter(field) => {
                (translator.input(Input::Argument { param: field.param, offset: field.offset, bytes: 8 }), None)
            }
            Anchor::Symbol { name, part } => (translator.variable(name)?.0, part.clone()),
            Anchor::Any => (FIRST_INPUT, None),
        };
        let alignment = u32::try_from(alignment).ok().filter(|alignment| alignment.is_power_of_two())?;
        let bytes =
            offset.checked_add_unsigned(obligation.bytes.start)?..offset.checked_add_unsigned(obligation.bytes.end)?;
        translator.ops.push(Op(Opcode::Access, bits, false, index as Slot, [address, guard, anchor]));
        Some(Goal { space, bytes, alignment, skew: offset as u32 % alignment, part })
    }

    fn exits(&self, block: BlockId, layout: &Layout, unknown: Slot) -> Vec<Exit> {
        let statements = &self.body.statements[self.cfg.blocks[block].statements.clone()];
        let successors = self.cfg.blocks[block].successors.as_slice();
        let last = statements.last().and_then(Statement::instruction);
        let condition = |index: usize| match (last.map(|last| (last.op(), last.guard)), successors.len()) {
            (Some((PtxOp::Branch, Some(guard))), 2) => (guard.predicate.0, (index == 0) != guard.negated),
            (Some((PtxOp::Return | PtxOp::Exit, Some(guard))), 1) => (guard.predicate.0, guard.negated),
            (_, 1) => (FIRST_INPUT, true),
            _ => (unknown, true),
        };
        let exit = |(index, &successor): (usize, &BlockId)| {
            let (slot, when) = condition(index);
            Some(Exit(slot, when, layout.position[successor]?))
        };
        successors.iter().enumerate().filter_map(exit).collect()
    }

    /// Translates each write of each register that is read, until no new one is.
    fn gather(
        &self,
        translator: &mut Translator,
        layout: &Layout,
        exits: &[Vec<Exit>],
        pieces: &mut Vec<Piece>,
    ) -> Option<()> {
        let mut is_read = vec![false; self.body.registers.len()];
        let mut is_translated = vec![false; self.body.statements.len()];
        let (mut work, mut seen): (Vec<Slot>, _) = (exits.iter().flatten().map(|exit| exit.0).collect(), 0);
        loop {
            work.extend(
                translator.ops[std::mem::replace(&mut seen, translator.ops.len())..].iter().flat_map(Op::reads),
            );
            let Some(slot) = work.pop() else { return Some(()) };
            if is_read.get_mut(slot as usize).is_none_or(|is_read| std::mem::replace(is_read, true)) {
                continue;
            }
            for statement in translator.writers(Reg(slot)) {
                let (block, start) = (self.cfg.block_of(statement), translator.ops.len());
                if let (Some(position), false) =
                    (layout.position[block], std::mem::replace(&mut is_translated[statement], true))
                {
                    let is_uniform = block == 1 && layout.header[block].is_none();
                    translator.instruction(self.body.statements[statement].instruction()?, is_uniform);
                    pieces.push(Piece { place: (position, statement, true), ops: start..translator.ops.len() });
                }
            }
            if translator.ops.len() > MAX_OPS {
                return None;
            }
        }
    }

    /// Finds which slots must be carried, and gives all their final numbers.
    fn number_slots(&self, proof: &mut Proof, translator: &Translator, layout: &Layout) -> Option<()> {
        let count = translator.slots as usize;
        // By slot: how many ops write it, and the last block that does.
        let mut writes = vec![(0, usize::MAX); count];
        let mut exposed = Vec::new();
        for (index, Block(.., exits)) in proof.blocks.iter().enumerate() {
            let ops = proof.ops_of(index).iter().map(|op| (op.reads(), op.writes()));
            for (reads, written) in ops.chain(exits.iter().map(|exit| (std::slice::from_ref(&exit.0), None))) {
                let is_exposed = |slot: &&Slot| writes.get(**slot as usize).is_some_and(|&(_, block)| block != index);
                exposed.extend(reads.iter().filter(is_exposed).map(|&slot| (slot, index)));
                written.into_iter().for_each(|slot| writes[slot as usize] = (writes[slot as usize].0 + 1, index));
            }
        }
        let mut numbers = vec![None; count];
        for (slot, reader) in exposed {
            let (writers, writer) = writes[slot as usize];
            let sees_latest = writers == 1 && writer != reader && {
                let loop_end = layout.header[layout.order[writer]].map_or(u32::MAX, |header| layout.loop_end[header]);
                self.cfg.dominates(layout.order[writer], layout.order[reader]) && reader < loop_end as usize
            };
            if !sees_latest && numbers[slot as usize].is_none() {
                numbers[slot as usize] = Some(proof.carried.len() as Slot);
                let is_register = (slot as usize) < self.body.registers.len();
                proof.carried.push(if is_register { translator.width(Reg(slot))? } else { 1 });
            }
        }
        proof.inputs = translator.inputs.iter().copied().collect();
        let first_input = proof.carried.len() as Slot;
        let first_temporary = first_input + proof.inputs.len() as Slot;
        let mut renumber = |slot: &mut Slot| {
            *slot = slot.checked_sub(FIRST_INPUT).map(|input| first_input + input).unwrap_or_else(|| {
                *numbers[*slot as usize].get_or_insert_with(|| {
                    proof.temporaries += 1;
                    first_temporary + proof.temporaries - 1
                })
            });
        };
        for Op(code, .., to, from) in &mut proof.ops {
            from.iter_mut().chain((*code != Opcode::Access).then_some(to)).for_each(&mut renumber);
        }
        proof.blocks.iter_mut().flat_map(|block| &mut block.2).for_each(|exit| renumber(&mut exit.0));
        (proof.carried.len() <= MAX_CARRIED).then_some(())
    }
}

fn required_block(kernel: &Function) -> Option<[u32; 3]> {
    let sizes = kernel.tuning("reqntid")?;
    Some([0, 1, 2].map(|axis| sizes.get(axis).map_or(1, |&size| size as u32)))
}
