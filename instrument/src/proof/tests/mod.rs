//! Proofs against brute force: one must fail in an allocation that is a byte short at either end.

mod brute_force;
mod compiled;
mod random;

use std::collections::BTreeMap;
use std::ops::Range;

use ptxsan_ptx::{Function, Module, Name, Operand};

use super::{Anchor, Obligation, Proof, Prover, Shape};
use crate::analysis::values::Field;
use brute_force::{Launch, Reach, VARIABLE_SPACING};

/// Pointers are multiples of this.
const POINTER_SPACING: u64 = 1 << 48;

fn pointer(number: u64) -> u64 {
    number * POINTER_SPACING
}

/// A launch, and what brute force found of it.
struct Case<'a> {
    kernel: &'a Function,
    variables: Vec<Name>,
    shape: Shape,
    arguments: Vec<Vec<u64>>,
    reached: BTreeMap<usize, Reach>,
}

impl<'a> Case<'a> {
    fn run(module: &'a Module, name: &str, shape: Shape, arguments: Vec<Vec<u64>>) -> Self {
        let kernel = module.functions().find(|function| function.name == name).unwrap();
        let variables = module.variables().chain(kernel.body.as_ref().unwrap().variables());
        let variables: Vec<Name> = variables.map(|variable| variable.name.clone()).collect();
        let reached = Launch { kernel, variables: &variables, shape, arguments: &arguments }.run();
        Self { kernel, variables, shape, arguments, reached }
    }

    /// The pointer or variable that is nearest to an address.
    fn anchor(&self, address: u64) -> Anchor {
        let nearest = |spacing: u64| address.wrapping_add(spacing / 2) / spacing;
        let words = (0..)
            .zip(&self.arguments)
            .flat_map(|(param, words)| (0..).step_by(8).zip(words).map(move |word| (param, word)));
        let mut pointers = words.filter(|(_, (_, word))| **word >= POINTER_SPACING);
        match pointers.find(|(_, (_, word))| **word == pointer(nearest(POINTER_SPACING))) {
            Some((param, (offset, _))) => Anchor::Parameter(Field { param, offset }),
            None => Anchor::Symbol { name: self.variables[nearest(VARIABLE_SPACING) as usize - 1].clone(), part: None },
        }
    }

    fn obligation(&self, statement: usize, anchor: Anchor) -> Obligation {
        let instruction = self.kernel.body.as_ref().unwrap().statements[statement].instruction().unwrap();
        let address = instruction.operands.iter().find(|operand| matches!(operand, Operand::Address(..)));
        let words = brute_force::Words::of(instruction);
        let (Some(Operand::Address(base, offset)), Some(width)) = (address, words.width()) else {
            panic!("{instruction:?} is no access")
        };
        let (base, offset, space) = ((**base).clone(), *offset, words.space());
        Obligation { statement, base, offset, alignment: width, bytes: 0..width, touches_if: None, space, anchor }
    }

    /// With these allocations, by the pointers into them.
    fn proves(&self, prover: &mut Prover, proof: &Proof, shared: u32, allocations: &BTreeMap<u64, Range<u64>>) -> bool {
        let read = |param: usize, offset: usize, bytes: &mut [u8]| {
            bytes.copy_from_slice(&bytemuck::cast_slice(&self.arguments[param])[offset..][..bytes.len()]);
        };
        let allocation = |address| allocations.get(&address).map(|range| (range.start, range.end - range.start));
        prover.proves(proof, Shape { shared, ..self.shape }, read, allocation)
    }
}
