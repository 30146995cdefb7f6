//! What the exact check is told of an address besides its root: its largest [term](crate::plan::Term), and what
//! [rounding](crate::plan::Rounding) took from it.

use ptxsan_abi::check::Origin;
use ptxsan_ptx::{Operand, Type};

use super::Emitter;
use super::code::at;
use crate::analysis::values::{Node, Value};
use crate::plan::{Jump, Remainder, Rounding, Scalar, Source, Term};

impl Emitter<'_> {
    /// `origin`, with the jump that it allows if it is a pointer's.
    pub(super) fn with_jump(&mut self, origin: Operand, jump: &Jump) -> Operand {
        let is_fixed = origin.register().is_none();
        if jump.terms.is_empty() && !jump.is_free || is_fixed && origin != Operand::int(Origin::POINTER.0 as i64) {
            return origin;
        }
        let mut candidates: Vec<Operand> = jump.terms.iter().map(|&term| self.origin_of_term(term)).collect();
        candidates.extend((!is_fixed && !jump.is_free).then(|| origin.clone()));
        let chosen = self.largest(candidates).unwrap_or(Operand::int(Origin::UNKNOWN.0 as i64));
        if is_fixed {
            return chosen;
        }
        let tag = self.code.compute(Type::B64, "and", [origin.clone(), Operand::int(Origin::TAG_MASK as i64)]);
        let is_pointer = Operand::Register(self.code.scratch(Type::Pred));
        self.code.guarded(None, "setp.eq.u64", [is_pointer.clone(), tag, Operand::int(Origin::POINTER.0 as i64)]);
        self.code.compute(Type::U64, "selp", [chosen, origin, is_pointer])
    }

    /// The one that is furthest from 0.
    fn largest(&mut self, mut numbers: Vec<Operand>) -> Option<Operand> {
        let last = numbers.pop()?;
        if numbers.is_empty() {
            return Some(last);
        }
        let [highest, lowest] = ["max", "min"].map(|operation| {
            let fold = |best, number: &Operand| self.code.compute(Type::S64, operation, [best, number.clone()]);
            numbers.iter().fold(last.clone(), fold)
        });
        let depth = self.code.compute(Type::S64, "neg", [lowest.clone()]);
        let is_high = Operand::Register(self.code.scratch(Type::Pred));
        self.code.guarded(None, "setp.ge.s64", [is_high.clone(), highest.clone(), depth]);
        Some(self.code.compute(Type::U64, "selp", [highest, lowest, is_high]))
    }

    fn origin_of_term(&mut self, Term { source, factor, scale }: Term) -> Operand {
        let mut number = self.source(source);
        if let Some(factor) = factor {
            let factor = self.source(factor);
            number = self.code.compute(Type::U64, "mul.lo", [number, factor]);
        }
        let [scale, tag] = [scale << Origin::SIZE_SHIFT, Origin::POINTER.0 as i64].map(Operand::int);
        self.code.compute(Type::U64, "mad.lo", [number, scale, tag])
    }

    fn source(&mut self, source: Source) -> Operand {
        let Scalar { field, bytes } = match source {
            Source::Parameter(scalar) => scalar,
            Source::Loaded(value) => return self.kept(value),
        };
        let place = at(&self.subject.function.params[field.param as usize].name, field.offset.into());
        let number = Operand::Register(self.code.scratch(Type::U64));
        self.code.guarded(None, if bytes == 8 { "ld.param.u64" } else { "ld.param.s32" }, [number.clone(), place]);
        number
    }

    fn kept(&mut self, value: Value) -> Operand {
        match *self.subject.analysis.values.node(value) {
            Node::Symbol(index) => {
                let object = &self.subject.analysis.values.objects[index as usize];
                self.address_of(object, Some(object.space), 8)
            }
            _ => self.captured.get(&value).map_or(Operand::int(0), |&reg| Operand::Register(reg)),
        }
    }

    /// How many bytes past a rounded address the byte is that it is meant for.
    pub(super) fn remainder(&mut self, rounding: Rounding) -> Operand {
        let Some(Remainder { value, scale }) = rounding.remainder else { return Operand::int(0) };
        let mut bits = self.kept(value);
        if scale != 1 {
            bits = self.code.compute(Type::U64, "mul.lo", [bits, Operand::int(scale)]);
        }
        self.code.compute(Type::B64, "and", [bits, Operand::int(rounding.unit as i64 - 1)])
    }
}
