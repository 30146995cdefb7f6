//! The tree that the parser builds, the instrumenter rewrites and the CPU device runs.
//!
//! **Bodies are flat.** The parser resolves `{ }` scopes away: registers and labels become indices into their
//! [`Body`], and a variable of an inner scope gets a name that is unique in its function. An [`Operand::Symbol`]
//! names a variable of the body, else a parameter or result of the function, else an item of the module.
//!
//! **Instructions are open.** An instruction is its mnemonic and its operands, so one that ptxsan has never heard of
//! still prints as it was read. The mnemonic carries its meaning, an [`Op`](crate::Op).
//!
//! **Predication.** A thread whose [`Guard`] is false skips the whole instruction: it reads no memory, and its
//! destination registers keep their values.

use smol_str::SmolStr;

use crate::op::Mnemonic;
use crate::types::{StateSpace, Type};

/// An identifier; cheap to clone.
pub type Name = SmolStr;

/// One PTX file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    /// `.version`, as (major, minor).
    pub version: (u32, u32),
    /// The words of `.target`, such as `sm_90a` and `debug`.
    pub target: Vec<Name>,
    /// `.address_size`; 32 where it is left out.
    pub address_size: u32,
    /// Everything else, in order.
    pub items: Vec<Item>,
}

/// A top-level declaration.
#[derive(Clone, Debug, PartialEq)]
pub enum Item {
    /// A kernel or device function, defined or only declared.
    Function(Function),
    /// A module-scope variable.
    Variable(Variable),
    /// `.file`.
    File {
        /// The number by which `.loc` refers to it.
        index: u32,
        /// Its path, unescaped.
        path: String,
    },
    /// `.section`: debug data.
    Section(Section),
    /// `.alias`.
    Alias {
        /// The declared function that gains a body.
        alias: Name,
        /// The function that has it.
        aliasee: Name,
    },
    /// `.pragma`, with its strings unquoted.
    Pragma(Vec<Name>),
}

/// Who else can see a symbol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Linkage {
    /// No directive: this module alone.
    #[default]
    Internal,
    /// `.visible`.
    Visible,
    /// `.extern`.
    Extern,
    /// `.weak`.
    Weak,
    /// `.common`.
    Common,
}

/// `.entry` or `.func`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// Its linkage.
    pub linkage: Linkage,
    /// Whether it is an `.entry`.
    pub is_kernel: bool,
    /// Its symbol.
    pub name: Name,
    /// The text inside `.attribute(…)`, if any.
    pub attribute: Option<Name>,
    /// Its results, in `.param` or `.reg` space.
    pub results: Vec<Variable>,
    /// Its parameters, in `.param` or `.reg` space. Those in `.reg` space are also [`Register`]s of the body, under
    /// the same name and marked [`Register::is_parameter`]; so are such results.
    pub params: Vec<Variable>,
    /// What stands between the parameters and the body, such as `.maxntid 256, 1, 1` or `.noreturn`.
    pub directives: Vec<Directive>,
    /// `None` for a declaration.
    pub body: Option<Body>,
    /// The line of the PTX text on which it starts.
    pub line: Line,
}

/// A directive on a function.
#[derive(Clone, Debug, PartialEq)]
pub enum Directive {
    /// One that takes numbers or nothing; its name has no dot.
    Tuning(Name, Vec<u64>),
    /// `.pragma`.
    Pragma(Vec<Name>),
}

/// A line of the PTX text, from 1; 0 in what was never text. All lines are equal, so trees compare by content.
#[derive(Clone, Copy, Debug, Default)]
pub struct Line(pub u32);

impl PartialEq for Line {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// A variable or a parameter.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// Its linkage.
    pub linkage: Linkage,
    /// Where it lives.
    pub space: StateSpace,
    /// The text inside `.attribute(…)`, such as `.managed`.
    pub attribute: Option<Name>,
    /// `.align`.
    pub align: Option<u64>,
    /// 1, or the N of `.vN`.
    pub vector: u32,
    /// The type of an element.
    pub ty: Type,
    /// What follows the type of a kernel's pointer parameter, such as `.ptr .global .align 1`.
    pub pointer: Option<Name>,
    /// Its symbol.
    pub name: Name,
    /// Its array dimensions; `[]` is 0, unless an initializer gives the length.
    pub dimensions: Vec<u64>,
    /// Its first scalars in memory order, nested braces flattened and their gaps zero-filled. The rest is zero.
    pub initializer: Option<Vec<Initial>>,
    /// The line that declares it.
    pub line: Line,
}

/// One scalar of an initializer.
#[derive(Clone, Debug, PartialEq)]
pub enum Initial {
    /// A literal.
    Constant(Constant),
    /// The address of a variable or a function.
    Address(Box<InitialAddress>),
    /// `field = value` of a texture, sampler or surface.
    Field(Box<(Name, Name)>),
}

/// `symbol+offset`, `generic(symbol)+offset`, or one byte of either, as in `0xFF00(symbol)`.
#[derive(Clone, Debug, PartialEq)]
pub struct InitialAddress {
    /// The variable or function.
    pub symbol: Name,
    /// Bytes added to its address.
    pub offset: i64,
    /// Whether the address is generic rather than in the symbol's own space.
    pub generic: bool,
    /// Selects one byte, which is shifted down.
    pub mask: Option<u64>,
}

/// A literal. It takes its type from where it is used: `1.5` is an `F64` even in an `.f32` instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Constant {
    /// An integer; one above `i64::MAX` wraps.
    Int(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or decimal literal.
    F64(u64),
}

/// Debug data.
#[derive(Clone, Debug, PartialEq)]
pub struct Section {
    /// Such as `.debug_info`.
    pub name: Name,
    /// Its content.
    pub data: Vec<Datum>,
}

/// A piece of a [`Section`].
#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    /// Names the place.
    Label(Name),
    /// A run of numbers, little-endian.
    Bytes(Vec<u8>),
    /// A value of this many bytes that the assembler works out, such as `$L__tmp3`, `.debug_loc+16` or `a-b`.
    Reference(u8, Name),
}

/// The code of a function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Body {
    /// The registers that it uses, in order of first use, parameters first.
    pub registers: Vec<Register>,
    /// The names of its labels, each unique.
    pub labels: Vec<Name>,
    /// Its statements.
    pub statements: Vec<Statement>,
}

/// An index into [`Body::registers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Reg(pub u32);

/// An index into [`Body::labels`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Label(pub u32);

/// A virtual register.
#[derive(Clone, Debug, PartialEq)]
pub struct Register {
    /// Unique in its function.
    pub name: Name,
    /// The type of an element.
    pub ty: Type,
    /// 1, or the N of `.vN`.
    pub vector: u32,
    /// Whether the function's signature declares it.
    pub is_parameter: bool,
}

/// One step of a [`Body`].
#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// An instruction.
    Instruction(Instruction),
    /// A branch target.
    Label(Label),
    /// A variable in any space but `.reg`; the `.param` variables of calls are among them.
    Variable(Box<Variable>),
    /// `.loc`: the source position of what follows.
    Loc(Loc),
    /// `.pragma`, with its strings unquoted. It speaks of what follows.
    Pragma(Vec<Name>),
    /// `label: .branchtargets …`, for `brx.idx`.
    BranchTargets(Label, Vec<Label>),
    /// `label: .calltargets …`, for an indirect call.
    CallTargets(Label, Vec<Name>),
    /// `label: .callprototype …`, for an indirect call: a declaration named `_`.
    Prototype(Label, Box<Function>),
}

/// A place in a source file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Position {
    /// The index of an [`Item::File`].
    pub file: u32,
    /// From 1; 0 where the compiler has no line to give.
    pub line: u32,
    /// From 1, or 0.
    pub column: u32,
}

/// `.loc`.
#[derive(Clone, Debug, PartialEq)]
pub struct Loc {
    /// Where the code was written.
    pub position: Position,
    /// For inlined code, whose it is and where it was called.
    pub inlined: Option<Box<Inlined>>,
    /// The calls that it was inlined through, innermost first, where LLVM gives them only in the comment on its line:
    /// `// a.h:3:7 @[ b.h:9:1 @[ c.cu:20:5 ] ]`.
    pub callers: Vec<CommentedCall>,
}

/// One of [`Loc::callers`].
#[derive(Clone, Debug, PartialEq)]
pub struct CommentedCall {
    /// Often only the end of the path that `.file` has.
    pub path: Name,
    /// From 1, or 0.
    pub line: u32,
    /// From 1, or 0.
    pub column: u32,
}

/// The `function_name` and `inlined_at` of a [`Loc`].
#[derive(Clone, Debug, PartialEq)]
pub struct Inlined {
    /// A label in `.debug_str`, or that section's own name.
    pub function_label: Name,
    /// Bytes from there to the function's name.
    pub function_offset: u64,
    /// The call; the latest `.loc` with this position continues the chain.
    pub at: Position,
}

/// An instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    /// `@p` or `@!p`.
    pub guard: Option<Guard>,
    /// The opcode and its modifiers, such as `ld.global.nc.v4.f32`.
    pub mnemonic: Mnemonic,
    /// As written. A call's are `[List(results)], callee, [List(arguments)], [prototype or targets]`.
    pub operands: Vec<Operand>,
    /// The line on which it starts.
    pub line: Line,
}

/// The predicate of an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    /// A `.pred` register.
    pub predicate: Reg,
    /// Whether the instruction runs where it is false.
    pub negated: bool,
}

/// An operand.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A register.
    Register(Reg),
    /// Part of a register: an element (`x`, `y`, `z`, `w`, `r`, `g`, `b`, `a`) or a video selector (`b0`, `h1`).
    Part(Reg, Name),
    /// `!p`.
    Not(Reg),
    /// `-r`, in video instructions.
    Negated(Box<Operand>),
    /// A special register with its component, such as `%tid.x`.
    Special(Name),
    /// A literal, or a constant expression's value.
    Constant(Constant),
    /// The address of a variable or function, plus bytes.
    Symbol(Name, i64),
    /// A label.
    Label(Label),
    /// `[base+offset]`, where the base is a register, a symbol with no offset of its own, or a constant.
    Address(Box<Operand>, i64),
    /// `[a, b, …]` of texture, surface and tensor instructions.
    Coordinates(Vec<Operand>),
    /// `{a, b, …}`.
    Vector(Vec<Operand>),
    /// `(a, b, …)` of a call.
    List(Vec<Operand>),
    /// `a|b`: two destinations.
    Pair(Box<[Operand; 2]>),
    /// `_`.
    Sink,
}
