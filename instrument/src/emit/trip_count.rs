//! Code that runs before a loop, and works out its trip count and the first and last value of each linear expression.
//!
//! All is computed in 64 bits. Whatever would make a result wrong, such as a counter that wraps, sets one predicate.

use ptxsan_ptx::op::Comparison;
use ptxsan_ptx::{Body, Constant, Instruction, Operand, Reg, Statement, Type};
use rustc_hash::FxHashMap;

use super::builder::BodyBuilder;
use crate::analysis::induction::{ExitTest, Expr, ExprId, Inductions};

/// No trip count or stride that is followed is this large, so their product cannot overflow.
const LIMIT: i64 = 1 << 31;

/// A value in the first iteration, and what each iteration adds to it.
#[derive(Clone)]
pub(super) struct Progression {
    pub first: Operand,
    pub stride: Operand,
}

pub(super) struct Preheader<'a> {
    original: &'a Body,
    inductions: &'a Inductions,
    known: FxHashMap<ExprId, Progression>,
    /// Extended values that must fit in 32 bits until the last iteration, and whether as signed ones.
    extended: Vec<(Progression, bool)>,
    /// The number of the last iteration, from 0.
    last_iteration: Operand,
    /// True where the results do not hold.
    pub fails: Reg,
}

fn constant(operand: &Operand) -> Option<i64> {
    if let Operand::Constant(Constant::Int(value)) = operand { Some(*value) } else { None }
}

impl BodyBuilder {
    /// [`BodyBuilder::assign`] to a new register.
    pub(super) fn define(&mut self, ty: Type, operation: &str, sources: impl IntoIterator<Item = Operand>) -> Operand {
        let to = self.register(ty);
        self.assign(to, operation, sources)
    }

    /// `add`, `sub` or `mul.lo` in 64 bits, with constants folded.
    fn fold(&mut self, operation: &str, a: &Operand, b: &Operand) -> Operand {
        match (operation, constant(a), constant(b)) {
            ("add", Some(a), Some(b)) => Operand::int(a.wrapping_add(b)),
            ("sub", Some(a), Some(b)) => Operand::int(a.wrapping_sub(b)),
            ("mul.lo", Some(a), Some(b)) => Operand::int(a.wrapping_mul(b)),
            ("mul.lo", Some(0), _) | ("mul.lo", _, Some(0)) => Operand::int(0),
            ("add" | "sub", _, Some(0)) | ("mul.lo", _, Some(1)) => a.clone(),
            ("add", Some(0), _) | ("mul.lo", Some(1), _) => b.clone(),
            _ => self.define(Type::S64, operation, [a.clone(), b.clone()]),
        }
    }

    /// The low 32 bits of a value, extended to 64.
    fn extend(&mut self, value: &Operand, is_signed: bool) -> Operand {
        if let Some(value) = constant(value) {
            return Operand::int(if is_signed { (value as i32).into() } else { (value as u32).into() });
        }
        let to = Operand::Register(self.register(Type::S64));
        self.guarded(None, if is_signed { "cvt.s64.s32" } else { "cvt.u64.u32" }, [to.clone(), value.clone()]);
        to
    }

    /// The low 32 bits of a value, in a register of that size.
    pub(super) fn truncate(&mut self, value: &Operand) -> Operand {
        let to = Operand::Register(self.register(Type::U32));
        self.guarded(None, "cvt.u32.u64", [to.clone(), value.clone()]);
        to
    }
}

impl<'a> Preheader<'a> {
    pub fn new(code: &mut BodyBuilder, original: &'a Body, inductions: &'a Inductions) -> Self {
        let fails = code.register(Type::Pred);
        code.assign(fails, "mov", [Operand::int(0)]);
        let (known, extended) = Default::default();
        let mut preheader = Self { original, inductions, known, extended, last_iteration: Operand::int(0), fails };
        if let Some(test) = inductions.exit_test {
            preheader.last_iteration = preheader.count(code, test);
        }
        preheader
    }

    /// `comparison` is as `setp` spells it, with its type.
    pub fn fail_if(&self, code: &mut BodyBuilder, comparison: [&str; 2], left: Operand, right: Operand) {
        let fails = Operand::Register(self.fails);
        code.dotted(None, &["setp", comparison[0], "or", comparison[1]], &[fails.clone(), left, right, fails]);
    }

    /// Fails unless `lowest <= value < lowest + count`.
    fn require_within(&self, code: &mut BodyBuilder, value: &Operand, lowest: i64, count: i64) {
        let offset = code.fold("sub", value, &Operand::int(lowest));
        if constant(&offset).is_none_or(|offset| offset as u64 >= count as u64) {
            self.fail_if(code, ["ge", "u64"], offset, Operand::int(count));
        }
    }

    pub fn progression(&mut self, code: &mut BodyBuilder, id: ExprId) -> Progression {
        if let Some(known) = self.known.get(&id) {
            return known.clone();
        }
        let wide = |code: &mut BodyBuilder, reg: Reg| match code.names.register(reg).ty.size() {
            8 => Operand::Register(reg),
            _ => code.extend(&Operand::Register(reg), true),
        };
        let invariant = |first| Progression { first, stride: Operand::int(0) };
        let found = match self.inductions.exprs[id] {
            Expr::Constant(value) => invariant(Operand::int(value)),
            Expr::Start(reg) => {
                let mut stride = Operand::int(0);
                for &(step, subtracts) in self.inductions.steps.get(&reg).into_iter().flatten() {
                    let step = self.progression(code, step).first;
                    stride = code.fold(if subtracts { "sub" } else { "add" }, &stride, &step);
                }
                Progression { first: wide(code, reg), stride }
            }
            Expr::Fixed(statement) => {
                let mut copy: Instruction =
                    self.original.statements[statement].instruction().expect("it is one").clone();
                let reg = code.register(self.original.register(copy.operands[0].register().expect("it has one")).ty);
                copy.operands[0] = Operand::Register(reg);
                code.push(Statement::Instruction(copy));
                invariant(wide(code, reg))
            }
            expr @ (Expr::Add(a, b) | Expr::Subtract(a, b)) => {
                let (a, b) = (self.progression(code, a), self.progression(code, b));
                let operation = if matches!(expr, Expr::Add(..)) { "add" } else { "sub" };
                let first = code.fold(operation, &a.first, &b.first);
                Progression { first, stride: code.fold(operation, &a.stride, &b.stride) }
            }
            // One of the two strides is 0.
            Expr::Multiply(a, b) => {
                let (a, b) = (self.progression(code, a), self.progression(code, b));
                let parts = [code.fold("mul.lo", &a.first, &b.stride), code.fold("mul.lo", &a.stride, &b.first)];
                let first = code.fold("mul.lo", &a.first, &b.first);
                Progression { first, stride: code.fold("add", &parts[0], &parts[1]) }
            }
            Expr::Extend { of, is_signed } => {
                let narrow = self.progression(code, of);
                self.extend(code, &narrow, is_signed)
            }
            Expr::Unknown => unreachable!("only linear expressions are asked for"),
        };
        self.known.insert(id, found.clone());
        found
    }

    /// A 32-bit progression, in 64 bits.
    pub fn extend(&mut self, code: &mut BodyBuilder, narrow: &Progression, is_signed: bool) -> Progression {
        let wide =
            Progression { first: code.extend(&narrow.first, is_signed), stride: code.extend(&narrow.stride, true) };
        self.extended.extend((constant(&wide.stride) != Some(0)).then(|| (wide.clone(), is_signed)));
        wide
    }

    /// Its value in the last iteration.
    pub fn last(&self, code: &mut BodyBuilder, Progression { first, stride }: &Progression) -> Operand {
        self.require_within(code, stride, -LIMIT, 2 * LIMIT);
        let distance = code.fold("mul.lo", stride, &self.last_iteration);
        code.fold("add", first, &distance)
    }

    /// The first iteration at whose end the test fails.
    fn count(&mut self, code: &mut BodyBuilder, ExitTest { comparison, ty, left, right }: ExitTest) -> Operand {
        let (is_narrow, is_ordered) = (ty.size() == 4, comparison != Comparison::Ne);
        let [left, right] = [left, right].map(|side| {
            let side = self.progression(code, side);
            if is_ordered && is_narrow {
                return self.extend(code, &side, ty.is_signed());
            } else if is_ordered {
                // From here, no stride reaches a value that signed and unsigned comparisons see differently.
                self.require_within(code, &side.first, 0, 1 << 62);
                self.require_within(code, &side.stride, if ty.is_signed() { -LIMIT } else { 0 }, 2 * LIMIT);
            }
            side
        });
        let (mut gap, mut speed) =
            (code.fold("sub", &right.first, &left.first), code.fold("sub", &left.stride, &right.stride));
        if !is_ordered && is_narrow {
            (gap, speed) = (code.extend(&gap, true), code.extend(&speed, true));
        }
        if is_ordered {
            gap = code.fold("add", &gap, &Operand::int((comparison == Comparison::Le).into()));
            gap = code.define(Type::S64, "max", [gap, Operand::int(0)]);
        } else if constant(&speed).is_some_and(|speed| speed < 0) {
            (gap, speed) = (code.fold("sub", &Operand::int(0), &gap), code.fold("sub", &Operand::int(0), &speed));
        }
        self.require_within(code, &gap, 0, LIMIT);
        self.require_within(code, &speed, 1, LIMIT - 1);
        let [gap, speed] = [gap, speed]
            .map(|it| constant(&it).map_or_else(|| code.truncate(&it), |it| Operand::int(it.clamp(0, LIMIT))));
        let speed = if constant(&speed) == Some(0) { Operand::int(1) } else { speed };
        let rounded_up = code.define(Type::U32, "add", [gap.clone(), speed.clone()]);
        let rounded_up = code.define(Type::U32, "sub", [rounded_up, Operand::int(1)]);
        let last = code.define(Type::U32, "div", [rounded_up, speed.clone()]);
        if !is_ordered {
            let reached = code.define(Type::U32, "mul.lo", [last.clone(), speed]);
            self.fail_if(code, ["ne", "u32"], reached, gap);
        }
        code.extend(&last, false)
    }

    /// Writes the tests that nothing wraps, and gives [`Preheader::fails`].
    pub fn finish(self, code: &mut BodyBuilder) -> Reg {
        for (progression, is_signed) in &self.extended {
            let distance = code.fold("mul.lo", &progression.stride, &self.last_iteration);
            let last = code.fold("add", &progression.first, &distance);
            self.require_within(code, &last, if *is_signed { -LIMIT } else { 0 }, 2 * LIMIT);
        }
        self.fails
    }
}
