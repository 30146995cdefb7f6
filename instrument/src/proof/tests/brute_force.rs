//! Runs each thread of a launch, one integer instruction at a time, and notes what each access reaches.
//!
//! It shares no code with the proof, and reads each printed mnemonic itself, so that a mistake of the decoder shows. Loads and floating-point instructions give noise.

use std::collections::BTreeMap;

use fastrand::Rng;
use ptxsan_ptx::{Constant, Function, Instruction, Name, Operand, StateSpace, Statement, Type};

use crate::proof::Shape;

/// A thread that runs longer is stopped. What it has reached by then still counts.
const MAX_STEPS: usize = 4000;
/// Variables are this far apart, with the first at this address.
pub const VARIABLE_SPACING: u64 = 1 << 20;

/// The addresses that one statement used.
#[derive(Clone, Copy, Debug)]
pub struct Reach {
    pub start: u64,
    pub end: u64,
    pub is_misaligned: bool,
}

pub struct Launch<'a> {
    pub kernel: &'a Function,
    /// In order of address.
    pub variables: &'a [Name],
    pub shape: Shape,
    /// The words of each argument.
    pub arguments: &'a [Vec<u64>],
}

/// The words of a mnemonic.
pub struct Words(Vec<String>);

impl Words {
    pub fn of(instruction: &Instruction) -> Self {
        Self(instruction.mnemonic.to_string().split('.').map(String::from).collect())
    }

    fn has(&self, word: &str) -> bool {
        self.0.iter().any(|own| own == word)
    }

    fn types(&self) -> impl DoubleEndedIterator<Item = Type> {
        self.0.iter().filter_map(|word| Type::from_name(word))
    }

    pub fn space(&self) -> Option<StateSpace> {
        self.0.iter().find_map(|word| StateSpace::from_name(word.split(':').next()?))
    }

    /// The bytes of an access to anything but a parameter.
    pub fn width(&self) -> Option<u64> {
        let is_access = matches!(&*self.0[0], "ld" | "st" | "atom" | "red") && self.space() != Some(StateSpace::Param);
        let vector = self.0.iter().find_map(|word| word.strip_prefix('v')?.parse().ok()).unwrap_or(1);
        self.types().next_back().filter(|_| is_access).map(|ty| ty.size() * vector)
    }
}

fn typed(value: u64, ty: Type) -> i128 {
    let unused = 64 - 8 * ty.size();
    match ty {
        Type::Pred => (value & 1).into(),
        Type::S8 | Type::S16 | Type::S32 | Type::S64 => ((value << unused) as i64 >> unused).into(),
        _ => (value << unused >> unused).into(),
    }
}

fn compute(words: &Words, ty: Type, raw: &[u64]) -> Option<i128> {
    let [a, b] = [0, 1].map(|index| typed(raw.get(index).copied().unwrap_or(0), ty));
    let bits = 8 * ty.size() as u32;
    let product = || a.wrapping_mul(b) >> if words.has("hi") { bits } else { 0 };
    Some(match &*words.0[0] {
        "mov" | "cvta" => a,
        "cvt" => typed(a as u64, words.types().next().filter(|to| to.is_integer())?),
        "add" => a + b,
        "sub" => a - b,
        "mul" => product(),
        "mad" => product().wrapping_add(raw[2].into()),
        "div" => a.checked_div(b)?,
        "rem" => a.checked_rem(b)?,
        "min" => a.min(b),
        "max" => a.max(b),
        "and" => a & b,
        "or" => a | b,
        "xor" => a ^ b,
        "not" => !a,
        "neg" => -a,
        "abs" => a.abs(),
        "shl" => a << bits.min(raw[1] as u32),
        "shr" => a >> bits.min(raw[1] as u32),
        "selp" => [b, a][raw[2] as usize & 1],
        "bfe" => {
            let (field, length) = (a >> raw[1] & ((1 << raw[2]) - 1), raw[2]);
            if typed(u64::MAX, ty) < 0 && field >> (length - 1) == 1 { field - (1 << length) } else { field }
        }
        "bfi" => {
            let mask = ((1 << raw[3]) - 1) << raw[2];
            a << raw[2] & mask | b & !mask
        }
        "setp" => i128::from(match &*words.0[1] {
            "eq" => a == b,
            "ne" => a != b,
            "lt" => a < b,
            "le" => a <= b,
            "gt" => a > b,
            _ => a >= b,
        }),
        _ => return None,
    })
}

impl Launch<'_> {
    /// By statement.
    pub fn run(&self) -> BTreeMap<usize, Reach> {
        let (mut reached, mut noise) = (BTreeMap::new(), Rng::with_seed(1));
        let places = |[x, y, z]: [u32; 3]| (0..x * y * z).map(move |at| [at % x, at / x % y, at / x / y]);
        let statements = self.kernel.body.iter().flat_map(|body| &body.statements);
        let words: Vec<_> = statements.map(|statement| statement.instruction().map(Words::of)).collect();
        for block in places(self.shape.grid) {
            places(self.shape.block).for_each(|thread| self.thread(&words, block, thread, &mut reached, &mut noise));
        }
        reached
    }

    fn thread(
        &self,
        words: &[Option<Words>],
        block: [u32; 3],
        thread: [u32; 3],
        reached: &mut BTreeMap<usize, Reach>,
        noise: &mut Rng,
    ) {
        let body = self.kernel.body.as_ref().unwrap();
        let (mut registers, mut next) = (vec![0u64; body.registers.len()], 0);
        for _ in 0..MAX_STEPS {
            let Some(statement) = body.statements.get(next) else { return };
            next += 1;
            let runs = |found: &&Instruction| {
                found.guard.is_none_or(|on| (registers[on.predicate.0 as usize] & 1 == 1) != on.negated)
            };
            let Some(instruction) = statement.instruction().filter(runs) else { continue };
            let words = words[next - 1].as_ref().unwrap();
            let read = |operand: &Operand| match operand {
                Operand::Register(reg) => registers[reg.0 as usize],
                Operand::Constant(Constant::Int(value)) => *value as u64,
                Operand::Symbol(name, offset) => {
                    let index = self.variables.iter().position(|known| known == name).unwrap_or(99);
                    (VARIABLE_SPACING * (index as u64 + 1)).wrapping_add_signed(*offset)
                }
                Operand::Special(name) => {
                    let (name, axis) = name.split_once('.').unwrap();
                    let all = [
                        ("%tid", thread),
                        ("%ctaid", block),
                        ("%ntid", self.shape.block),
                        ("%nctaid", self.shape.grid),
                    ];
                    all.iter().find(|(known, _)| *known == name).unwrap().1["xyz".find(axis).unwrap()].into()
                }
                _ => 0,
            };
            let address = instruction.operands.iter().find_map(|operand| match operand {
                Operand::Address(base, offset) => Some((&**base, *offset)),
                _ => None,
            });
            if let Some(((base, offset), width)) = address.zip(words.width()) {
                let ty = base.register().map_or(Type::U64, |reg| body.register(reg).ty);
                let start = typed(read(base).wrapping_add_signed(offset), ty) as u64;
                let reach = reached.entry(next - 1).or_insert(Reach { start, end: 0, is_misaligned: false });
                (reach.start, reach.end) = (reach.start.min(start), reach.end.max(start.saturating_add(width)));
                reach.is_misaligned |= !start.is_multiple_of(width);
            }
            let raw: Vec<u64> = instruction.operands.iter().skip(1).map(read).collect();
            let ty = words.types().next_back().filter(|&ty| ty.is_integer() || ty == Type::Pred);
            match (&*words.0[0], instruction.operands.first()) {
                ("ret" | "exit" | "trap", _) => return,
                ("bra", Some(Operand::Label(label))) => {
                    next = body.statements.iter().position(|found| *found == Statement::Label(*label)).unwrap();
                }
                ("st" | "red" | "bar", _) | (_, None) => {}
                (_, Some(destination)) => {
                    let mut place = address.filter(|_| words.space() == Some(StateSpace::Param));
                    destination.for_each_leaf(&mut |leaf| {
                        let value = ty.and_then(|ty| match &mut place {
                            Some((Operand::Symbol(name, _), offset)) => {
                                let param = self.kernel.params.iter().position(|param| param.name == *name)?;
                                let word = self.arguments[param][*offset as usize / 8] >> (*offset % 8 * 8);
                                *offset += ty.size() as i64;
                                Some(typed(word, ty))
                            }
                            _ if address.is_some() => Some(typed(noise.u64(..), ty)),
                            _ => compute(words, ty, &raw),
                        });
                        let value = value.map_or_else(|| noise.u64(..), |value| value as u64);
                        leaf.register().into_iter().for_each(|reg| registers[reg.0 as usize] = value);
                    });
                }
            }
        }
    }
}
