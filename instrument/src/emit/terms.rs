//! What the exact check is told of an address besides its root: its [terms](crate::plan::Term), and what
//! [rounding](crate::plan::Rounding) took from it.

use std::mem::offset_of;

use ptxsan_abi::check::{Origin, TermList};
use ptxsan_ptx::{Operand, Type};

use super::Emitter;
use super::builder::{at, symbol};
use super::context::CALLERS_TERMS;
use crate::analysis::values::{Node, Value};
use crate::plan::{Jump, Remainder, Rounding, Scalar, Source, Term};

/// The local variable that holds the lists of terms.
pub(super) const TERMS: &str = "$terms";

impl Emitter<'_> {
    /// `origin`, with the jump that it allows if it is a pointer's.
    pub(super) fn with_jump(&mut self, origin: Operand, jump: &Jump) -> Operand {
        let is_fixed = origin.register().is_none();
        if jump.terms.is_empty() && !jump.is_free || is_fixed && origin != Operand::int(Origin::POINTER.0 as i64) {
            return origin;
        }
        let mut chosen = Operand::int(Origin::UNKNOWN.0 as i64);
        if !jump.is_free {
            let shift = Operand::int(Origin::SIZE_SHIFT.into());
            let inherited = (!is_fixed).then(|| self.code.compute(Type::U64, "shr", [origin.clone(), shift]));
            let list = self.term_list(jump, inherited);
            let [scale, tag] = [1 << Origin::SIZE_SHIFT, Origin::POINTER.0 as i64].map(Operand::int);
            chosen = self.code.compute(Type::U64, "mad.lo", [list, scale, tag]);
        }
        if is_fixed {
            return chosen;
        }
        let tag = self.code.compute(Type::B64, "and", [origin.clone(), Operand::int(Origin::TAG_MASK as i64)]);
        let is_pointer = Operand::Register(self.code.scratch(Type::Pred));
        self.code.guarded(None, "setp.eq.u64", [is_pointer.clone(), tag, Operand::int(Origin::POINTER.0 as i64)]);
        self.code.compute(Type::U64, "selp", [chosen, origin, is_pointer])
    }

    /// Writes a [`TermList`], and gives its local address. It goes on with the callers' terms, or else with `inherited`.
    pub(super) fn term_list(&mut self, jump: &Jump, inherited: Option<Operand>) -> Operand {
        let next = if jump.has_callers_terms { Some(self.load_param(CALLERS_TERMS, 0)) } else { inherited };
        let next = next.unwrap_or(Operand::int(0));
        if jump.terms.is_empty() {
            return next;
        }
        let start = self.term_bytes;
        let head = self.code.plus(Type::U64, next, (jump.terms.len() as i64) << (8 * offset_of!(TermList, count)));
        let numbers: Vec<Operand> = jump.terms.iter().map(|&term| self.term(term)).collect();
        for word in [head].into_iter().chain(numbers) {
            self.code.guarded(None, "st.local.u64", [at(TERMS, self.term_bytes), word]);
            self.term_bytes += 8;
        }
        self.most_term_bytes = self.most_term_bytes.max(self.term_bytes);
        let lists = self.code.compute(Type::U64, "mov", [symbol(TERMS)]);
        self.code.plus(Type::U64, lists, start as i64)
    }

    fn term(&mut self, Term { source, subtrahend, factor, scale }: Term) -> Operand {
        let mut number = self.source(source);
        for (operation, other) in [("sub", subtrahend), ("mul.lo", factor)] {
            if let Some(other) = other.map(|other| self.source(other)) {
                number = self.code.compute(Type::U64, operation, [number, other]);
            }
        }
        if scale == 1 { number } else { self.code.compute(Type::U64, "mul.lo", [number, Operand::int(scale)]) }
    }

    fn source(&mut self, source: Source) -> Operand {
        let Scalar { field, bytes } = match source {
            Source::Parameter(scalar) => scalar,
            Source::Loaded(value) => return self.kept(value),
            Source::Constant(constant) => return Operand::int(constant),
            Source::Dimension(name) => {
                let size = self.code.compute(Type::U32, "mov", [Operand::Special(name.into())]);
                return self.code.widen(size, 4);
            }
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
