//! Name resolution inside a function, which flattens its scopes.
//!
//! Registers and variables are declared before use. Labels are not: a name that is neither stays a symbol until its
//! scope closes, and becomes a label if that scope turned out to define one.

use rustc_hash::{FxHashMap, FxHashSet};

use super::element::{self, Element};
use crate::*;

/// A `.reg` declaration: one name, or with `count` the names `stem0`, `stem1` and so on.
struct Declared {
    ty: Type,
    vector: u32,
    count: Option<u32>,
    /// What the one name stands for, once it has been used.
    single: Option<Reg>,
}

enum Binding {
    Register(usize),
    Variable(Name),
}

/// A name that was used before anything was known by it.
pub(super) struct Pending<'a> {
    pub name: &'a str,
    pub line: u32,
    statement: usize,
}

#[derive(Default)]
struct Scope<'a> {
    names: FxHashMap<&'a str, Binding>,
    ranges: FxHashMap<&'a str, usize>,
    labels: FxHashMap<&'a str, Label>,
    pending: Vec<Pending<'a>>,
}

/// A body under construction.
#[derive(Default)]
pub(super) struct Scopes<'a> {
    pub body: Body,
    parameters: FxHashMap<Name, Option<Reg>>,
    /// The types of the parameters and variables, by their names in the flat body.
    pub types: FxHashMap<Name, (Type, StateSpace)>,
    /// The names that were taken for special registers, with the line of the first use.
    pub specials: FxHashMap<&'a str, u32>,
    /// Of the instruction that is being read.
    pub elements: Vec<Element>,
    stack: Vec<Scope<'a>>,
    declared: Vec<Declared>,
    /// The members of counted declarations that have been used.
    members: FxHashMap<(usize, u32), Reg>,
    /// The targets of each `.branchtargets`, as operands until they are resolved, by statement.
    branch_targets: FxHashMap<usize, Vec<Operand>>,
    /// Names of the flattened body that hold a `$`, as all invented ones do.
    taken: FxHashSet<Name>,
    invented: u32,
    has_temporaries: bool,
}

impl<'a> Scopes<'a> {
    pub fn new(function: &Function) -> Self {
        let mut scopes = Self::default();
        for parameter in function.results.iter().chain(&function.params) {
            let Variable { name, ty, vector, .. } = parameter.clone();
            let reg = (parameter.space == StateSpace::Reg)
                .then(|| scopes.add_register(Register { name: name.clone(), ty, vector, is_parameter: true }));
            scopes.types.insert(name.clone(), (ty, parameter.space));
            scopes.parameters.insert(name, reg);
        }
        scopes
    }

    fn add_register(&mut self, register: Register) -> Reg {
        self.body.registers.push(register);
        Reg(self.body.registers.len() as u32 - 1)
    }

    /// A register that the text does not have.
    pub fn temporary(&mut self, ty: Type) -> Reg {
        self.has_temporaries = true;
        let name = self.flat_name("%element", 1);
        self.add_register(Register { name, ty, vector: 1, is_parameter: false })
    }

    /// The name in the flat body of what is declared as `name` at `depth`. The outermost scope keeps its names.
    fn flat_name(&mut self, name: &str, depth: usize) -> Name {
        if depth == 0 && (!name.contains('$') || self.taken.insert(name.into())) {
            return name.into();
        }
        loop {
            self.invented += 1;
            let invented = smol_str::format_smolstr!("{name}$s{}_", self.invented);
            if self.taken.insert(invented.clone()) {
                return invented;
            }
        }
    }

    fn depth(&self) -> usize {
        self.stack.len() - 1
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.stack.last_mut().expect("statements are read inside a scope")
    }

    pub fn open(&mut self) {
        self.stack.push(Scope::default());
    }

    /// Closes a scope. From the outermost one, returns the names that are left for the module to declare.
    pub fn close(&mut self) -> Vec<Pending<'a>> {
        let Some(Scope { labels, mut pending, .. }) = self.stack.pop() else { return Vec::new() };
        let mut resolved = None;
        pending.retain(|pending| {
            let is_label = labels.contains_key(pending.name);
            if is_label && resolved.replace(pending.statement) != Some(pending.statement) {
                let operands = match self.body.statements.get_mut(pending.statement) {
                    Some(Statement::Instruction(instruction)) => &mut instruction.operands,
                    _ => self.branch_targets.entry(pending.statement).or_default(),
                };
                for operand in operands {
                    if let Operand::Symbol(name, _) = operand
                        && let Some(&label) = labels.get(name.as_str())
                    {
                        *operand = Operand::Label(label);
                    }
                }
            }
            !is_label
        });
        if let Some(outer) = self.stack.last_mut() {
            outer.pending.append(&mut pending);
        }
        pending
    }

    /// Returns false if the scope has that name already.
    pub fn declare_register(&mut self, name: &'a str, count: Option<u32>, of: &Variable) -> bool {
        let index = self.declared.len();
        self.declared.push(Declared { ty: of.ty, vector: of.vector, count, single: None });
        match count {
            Some(_) => self.innermost().ranges.insert(name, index).is_none(),
            None => self.innermost().names.insert(name, Binding::Register(index)).is_none(),
        }
    }

    pub fn declare_variable(&mut self, name: &'a str, mut variable: Variable) {
        variable.name = self.flat_name(name, self.depth());
        self.innermost().names.insert(name, Binding::Variable(variable.name.clone()));
        self.types.insert(variable.name.clone(), (variable.ty, variable.space));
        self.body.statements.push(Statement::Variable(Box::new(variable)));
    }

    /// Returns `None` if the scope has that label already.
    pub fn declare_label(&mut self, name: &'a str) -> Option<Label> {
        let label = Label(self.body.labels.len() as u32);
        let flat_name = self.flat_name(name, self.depth());
        self.body.labels.push(flat_name);
        self.innermost().labels.insert(name, label).is_none().then_some(label)
    }

    pub fn add_branch_targets(&mut self, label: Label, targets: Vec<Operand>) {
        self.branch_targets.insert(self.body.statements.len(), targets);
        self.body.statements.push(Statement::BranchTargets(label, Vec::new()));
    }

    /// The finished body; `None` if a `.branchtargets` names something other than a label.
    pub fn finish(mut self) -> Option<Body> {
        for (statement, operands) in self.branch_targets {
            if let Statement::BranchTargets(_, targets) = &mut self.body.statements[statement] {
                let label = |operand| if let Operand::Label(label) = operand { Some(label) } else { None };
                *targets = operands.into_iter().map(label).collect::<Option<_>>()?;
            }
        }
        if self.has_temporaries {
            element::renumber(&mut self.body);
        }
        Some(self.body)
    }

    /// The register or variable that `name` stands for here.
    pub fn resolve(&mut self, name: &str) -> Option<Operand> {
        let first_digit = name.len() - name.bytes().rev().take_while(u8::is_ascii_digit).count();
        for depth in (0..self.stack.len()).rev() {
            let scope = &self.stack[depth];
            // A stem may end in digits itself, so every split is a candidate.
            let in_range = |split: usize| {
                let index = *scope.ranges.get(&name[..split])?;
                let member: u32 = name[split..].parse().ok()?;
                (Some(member) < self.declared[index].count).then_some((index, member))
            };
            let splits = if scope.ranges.is_empty() { 0 } else { 12 };
            let (index, member) = match (first_digit..name.len()).take(splits).find_map(in_range) {
                Some(found) => found,
                None => match scope.names.get(name) {
                    Some(Binding::Register(index)) => (*index, 0),
                    Some(Binding::Variable(flat_name)) => return Some(Operand::Symbol(flat_name.clone(), 0)),
                    None => continue,
                },
            };
            return Some(Operand::Register(self.member(index, member, name, depth)));
        }
        let (name, reg) = self.parameters.get_key_value(name)?;
        Some(reg.map_or_else(|| Operand::Symbol(name.clone(), 0), Operand::Register))
    }

    fn member(&mut self, index: usize, member: u32, name: &str, depth: usize) -> Reg {
        let Declared { ty, vector, count, single } = self.declared[index];
        if let Some(reg) = single.or_else(|| count.and_then(|_| self.members.get(&(index, member)).copied())) {
            return reg;
        }
        let name = self.flat_name(name, depth);
        let reg = self.add_register(Register { name, ty, vector, is_parameter: false });
        match count {
            Some(_) => drop(self.members.insert((index, member), reg)),
            None => self.declared[index].single = Some(reg),
        }
        reg
    }

    /// A label or a module-scope symbol, used by the statement that is being read.
    pub fn defer(&mut self, name: &'a str, line: u32) -> Operand {
        let statement = self.body.statements.len();
        self.innermost().pending.push(Pending { name, line, statement });
        Operand::Symbol(name.into(), 0)
    }
}
