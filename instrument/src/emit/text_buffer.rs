//! Statements as text, each beside the little that later passes ask of it.

use std::ops::Range;

use ptxsan_ptx::op::{Access, Space};
use ptxsan_ptx::{Body, Guard, Instruction, Label, Mnemonic, Op, Operand, Reg, Statement};

/// What kind of statement a line is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Directive,
    Pragma,
    Label(Label),
    /// With its target or table of targets, unless it leaves the function.
    Branch {
        to: Option<Label>,
        is_guarded: bool,
    },
    Call,
    /// An `st.param`.
    Argument,
    /// An instruction that the assembler can repeat anywhere, if that is so of what it reads.
    Copy,
    Other,
}

/// One statement on a [`TextBuffer`].
#[derive(Clone)]
pub(super) struct Line {
    pub role: Role,
    /// For an instruction, its line in the input; 0 if it was added.
    pub origin: u32,
    text: Range<usize>,
    /// Those that it writes, then those that it reads.
    registers: Range<usize>,
    writes: u32,
}

#[derive(Default)]
pub(super) struct TextBuffer {
    text: String,
    registers: Vec<Reg>,
}

impl Line {
    pub fn is_instruction(&self) -> bool {
        !matches!(self.role, Role::Directive | Role::Pragma | Role::Label(_))
    }

    pub fn length(&self) -> usize {
        self.text.len()
    }

    pub fn with_role(self, role: Role) -> Self {
        Self { role, ..self }
    }
}

fn role(guard: Option<Guard>, op: Op, operands: &[Operand]) -> Role {
    let is_guarded = guard.is_some();
    match (op, operands) {
        (Op::Branch | Op::IndexedBranch, [.., Operand::Label(to)]) => Role::Branch { to: Some(*to), is_guarded },
        (Op::Branch | Op::IndexedBranch | Op::Return | Op::Exit, _) => Role::Branch { to: None, is_guarded },
        (Op::Call, _) => Role::Call,
        (Op::Move(..) | Op::ToGeneric(..) | Op::FromGeneric(..), _) => Role::Copy,
        (Op::Load(Access { space: Space::Param | Space::Const, .. }), _) => Role::Copy,
        (Op::Store(Access { space: Space::Param, .. }), _) => Role::Argument,
        _ => Role::Other,
    }
}

impl TextBuffer {
    /// A copy with room for so many more lines.
    pub fn with_room(&self, lines: usize) -> Self {
        let mut text = String::with_capacity(self.text.len() + 40 * lines);
        let mut registers = Vec::with_capacity(self.registers.len() + 3 * lines);
        text.push_str(&self.text);
        registers.extend_from_slice(&self.registers);
        Self { text, registers }
    }

    /// Prints a statement that uses the registers and labels of `names`.
    pub fn statement(&mut self, names: &Body, statement: &Statement) -> Line {
        let role = match statement {
            Statement::Instruction(Instruction { guard, mnemonic, operands, line }) => {
                return Line { origin: line.0, ..self.instruction(names, *guard, mnemonic, operands) };
            }
            Statement::Label(label) => Role::Label(*label),
            Statement::Pragma(_) => Role::Pragma,
            _ => Role::Directive,
        };
        self.verbatim(role, |text| names.write_statement(text, statement))
    }

    pub fn instruction(
        &mut self,
        names: &Body,
        guard: Option<Guard>,
        mnemonic: &Mnemonic,
        operands: &[Operand],
    ) -> Line {
        let op = mnemonic.op();
        let line =
            self.verbatim(role(guard, op, operands), |text| names.write_instruction(text, guard, mnemonic, operands));
        let registers = &mut self.registers;
        op.for_each_written(operands, |reg| registers.push(reg));
        let writes = (registers.len() - line.registers.start) as u32;
        op.for_each_read(guard, operands, |reg| registers.push(reg));
        Line { registers: line.registers.start..registers.len(), writes, ..line }
    }

    /// A line of any text, which counts as using no register.
    pub fn verbatim(&mut self, role: Role, write: impl FnOnce(&mut String)) -> Line {
        let (start, none) = (self.text.len(), self.registers.len());
        write(&mut self.text);
        Line { role, origin: 0, text: start..self.text.len(), registers: none..none, writes: 0 }
    }

    /// Appends the text of `lines`.
    pub fn write(&self, text: &mut String, lines: &[Line]) {
        for adjacent in lines.chunk_by(|one, next| one.text.end == next.text.start) {
            text.push_str(&self.text[adjacent[0].text.start..adjacent[adjacent.len() - 1].text.end]);
        }
    }

    pub fn written(&self, line: &Line) -> &[Reg] {
        &self.registers[line.registers.start..][..line.writes as usize]
    }

    pub fn read(&self, line: &Line) -> &[Reg] {
        &self.registers[line.registers.start + line.writes as usize..line.registers.end]
    }
}
