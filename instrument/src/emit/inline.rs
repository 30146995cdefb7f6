//! Copies functions of the runtime into a kernel that is to have no call in it.
//!
//! The runtime does not recur, so all copies of a function share its registers. Their names tell the CPU device that
//! what they point to is not the program's.

use std::sync::LazyLock;

use ptxsan_ptx::op::Space;
use ptxsan_ptx::{Body, Function, Instruction, Label, Module, Name, Op, Operand, Reg, StateSpace, Statement};
use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::Emitter;
use super::builder::unsigned;
use crate::analysis::access::{address_of, is_param_load, is_param_store};
use crate::runtime::{RESERVED_SHARED, TEXT};

static RUNTIME: LazyLock<Module> = LazyLock::new(|| ptxsan_ptx::parse(TEXT).expect("the runtime is PTX"));

fn definition(name: &str) -> (&'static Function, &'static Body) {
    let defined =
        |function: &'static Function| Some((function, function.body.as_ref()?)).filter(|_| function.name == name);
    RUNTIME.functions().find_map(defined).expect("the runtime defines what is copied from it")
}

/// One copy of a function.
struct Instance {
    function: &'static Function,
    registers: Vec<Reg>,
    labels: Vec<Label>,
    /// What each `.param` variable holds.
    passed: FxHashMap<&'static Name, Vec<Operand>>,
}

/// Both the kernel and the runtime are compiled by LLVM, and name their frames alike.
fn frame_name(name: &str) -> Name {
    format_smolstr!("__ptxsan{name}")
}

fn parts(operand: &Operand) -> &[Operand] {
    if let Operand::Vector(parts) = operand { parts } else { std::slice::from_ref(operand) }
}

impl Emitter<'_> {
    /// Writes what a call would do. Arguments beyond the function's own are ignored.
    pub(super) fn inline(&mut self, name: &str, arguments: &[Operand], results: &[Reg]) {
        for (&result, value) in results.iter().zip(self.copy_function(name, arguments)) {
            self.code.assign(result, "mov", [value]);
        }
    }

    /// Gives the registers that then hold its result.
    fn copy_function(&mut self, name: &str, arguments: &[Operand]) -> Vec<Operand> {
        let (function, body) = definition(name);
        let is_first = !self.inlined.contains_key(name);
        let code = &mut self.code;
        let (registers, _) = self.inlined.entry(&function.name).or_insert_with(|| {
            (body.registers.iter().map(|register| code.runtime_register(register.ty)).collect(), Vec::new())
        });
        let params = function.params.iter().map(|param| &param.name);
        let mut copy = Instance {
            function,
            registers: registers.clone(),
            labels: body.labels.iter().map(|_| code.label()).collect(),
            passed: params.zip(arguments.iter().map(|argument| vec![argument.clone()])).collect(),
        };
        let end = code.label();
        for statement in &body.statements {
            match statement {
                Statement::Instruction(instruction) => self.copy_instruction(&mut copy, instruction, end),
                Statement::Label(label) => self.code.push(Statement::Label(copy.labels[label.0 as usize])),
                Statement::Variable(frame) if frame.space == StateSpace::Local && is_first => {
                    let variable = self.code.local(&frame_name(&frame.name), frame.size());
                    self.prologue.push(variable);
                }
                Statement::Pragma(_) => self.code.push(statement.clone()),
                _ => {}
            }
        }
        self.code.push(Statement::Label(end));
        self.inlined[name].1.iter().copied().map(Operand::Register).collect()
    }

    fn copy_instruction(&mut self, copy: &mut Instance, original: &'static Instruction, end: Label) {
        let mut instruction = Instruction { line: Default::default(), ..original.clone() };
        instruction.guard.iter_mut().for_each(|guard| guard.predicate = copy.registers[guard.predicate.0 as usize]);
        for operand in &mut instruction.operands {
            operand.for_each_leaf_mut(&mut |leaf| match leaf {
                Operand::Register(reg) | Operand::Not(reg) => *reg = copy.registers[reg.0 as usize],
                Operand::Label(label) => *label = copy.labels[label.0 as usize],
                Operand::Symbol(name, _) if name.starts_with("__local_depot") => *name = frame_name(name),
                Operand::Special(name) if name.starts_with(RESERVED_SHARED) && !self.plan.uses_reserved_shared => {
                    *leaf = Operand::int(0);
                }
                _ => {}
            });
        }
        let variable = address_of(original)
            .and_then(|(base, _)| if let Operand::Symbol(name, _) = base { Some(name) } else { None });
        let name_of =
            |operand: &'static Operand| if let Operand::Symbol(name, _) = operand { Some(name) } else { None };
        match (variable, &instruction.operands[..]) {
            (Some(name), [to, _]) if is_param_load(original) => {
                for (to, value) in parts(to).iter().filter_map(Operand::register).zip(&copy.passed[name]) {
                    let [wide, narrow] =
                        [Some(to), value.register()].map(|reg| reg.map(|it| self.code.names.register(it).ty.size()));
                    match wide.zip(narrow).filter(|(wide, narrow)| wide != narrow) {
                        Some((wide, narrow)) => {
                            let words = ["cvt", unsigned(wide).name(), unsigned(narrow).name()];
                            self.code.dotted(None, &words, &[Operand::Register(to), value.clone()]);
                        }
                        None => drop(self.code.assign(to, "mov", [value.clone()])),
                    }
                }
            }
            (Some(name), [_, values]) if is_param_store(original) => {
                if !copy.function.results.iter().any(|result| result.name == *name) {
                    copy.passed.insert(name, parts(values).to_vec());
                } else if let (Some((_, results)), Some(ty)) =
                    (self.inlined.get_mut(&*copy.function.name), original.ty())
                {
                    results.resize_with(parts(values).len(), || self.code.runtime_register(ty));
                    results
                        .iter()
                        .zip(parts(values))
                        .for_each(|(&to, value)| drop(self.code.assign(to, "mov", [value.clone()])));
                }
            }
            _ if let Some(call) = original.as_call() => {
                let arguments = call.arguments.iter().filter_map(name_of).flat_map(|name| copy.passed[name].clone());
                let results = self.copy_function(call.name().map_or("", Name::as_str), &Vec::from_iter(arguments));
                copy.passed.extend(call.results.first().and_then(name_of).map(|name| (name, results)));
            }
            // Old targets lack it.
            (_, [Operand::Register(inside), _])
                if original.op() == Op::IsInSpace(Space::Param) && !self.plan.has_generic_params =>
            {
                self.code.assign(*inside, "mov", [Operand::int(0)]);
            }
            _ if original.op() == Op::Return => self.code.branch(instruction.guard, end),
            _ => self.code.push(Statement::Instruction(instruction)),
        }
    }
}
