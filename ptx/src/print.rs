//! The tree back to text. Parsing what is printed gives the same tree. PTX spells a negative offset `+-4`.

use std::fmt::{self, Display, Formatter, Result, Write};
use std::slice;

use crate::*;

const REGISTERS_ON_A_LINE: usize = 16;

/// Writes `items` with `separator` between them.
fn join<T>(
    f: &mut Formatter<'_>,
    items: impl IntoIterator<Item = T>,
    separator: &str,
    mut write: impl FnMut(&mut Formatter<'_>, T) -> Result,
) -> Result {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            f.write_str(separator)?;
        }
        write(f, item)?;
    }
    Ok(())
}

fn commas<T: Display>(f: &mut Formatter<'_>, items: impl IntoIterator<Item = T>) -> Result {
    join(f, items, ", ", |f, item| item.fmt(f))
}

fn pragma(f: &mut Formatter<'_>, strings: &[Name]) -> Result {
    f.write_str(".pragma ")?;
    join(f, strings, ", ", |f, string| write!(f, "\"{string}\""))?;
    f.write_str(";")
}

/// A path, for ptxas, which takes nothing but ASCII and ends a string at any quote.
struct Escaped<'a>(&'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.0.bytes().try_for_each(|byte| match byte {
            b'\\' => f.write_str("\\\\"),
            b' '..=b'~' if byte != b'"' => f.write_char(byte.into()),
            _ => write!(f, "\\{byte:03o}"),
        })
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let (major, minor) = self.version;
        writeln!(
            f,
            ".version {major}.{minor}\n.target {}\n.address_size {}\n",
            self.target.join(", "),
            self.address_size
        )?;
        self.items.iter().try_for_each(|item| writeln!(f, "{item}"))
    }
}

impl Display for Item {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Function(function) => function.fmt(f),
            Self::Variable(variable) => write!(f, "{variable};"),
            Self::File { index, path } => write!(f, ".file {index} \"{}\"", Escaped(path)),
            Self::Section(section) => section.fmt(f),
            Self::Alias { alias, aliasee } => write!(f, ".alias {alias}, {aliasee};"),
            Self::Pragma(strings) => pragma(f, strings),
        }
    }
}

impl Display for Section {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        writeln!(f, ".section {}\n{{", self.name)?;
        for datum in &self.data {
            match datum {
                Datum::Label(label) => writeln!(f, "{label}:")?,
                Datum::Reference(width, text) => writeln!(f, ".b{} {text}", u32::from(*width) * 8)?,
                Datum::Bytes(bytes) => {
                    for row in bytes.chunks(40) {
                        f.write_str(".b8 ")?;
                        join(f, row, ",", |f, byte| byte.fmt(f))?;
                        f.write_str("\n")?;
                    }
                }
            }
        }
        f.write_str("}")
    }
}

impl Display for Linkage {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        f.write_str(match self {
            Self::Internal => "",
            Self::Visible => ".visible ",
            Self::Extern => ".extern ",
            Self::Weak => ".weak ",
            Self::Common => ".common ",
        })
    }
}

impl Display for Constant {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        match self {
            Self::Int(value) => f.write_str(itoa::Buffer::new().format(*value)),
            Self::F32(bits) => write!(f, "0f{bits:08X}"),
            Self::F64(bits) => write!(f, "0d{bits:016X}"),
        }
    }
}

impl Display for Initial {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let address = match self {
            Self::Constant(constant) => return constant.fmt(f),
            Self::Field(field) => return write!(f, "{} = {}", field.0, field.1),
            Self::Address(address) => address,
        };
        if let Some(mask) = address.mask {
            write!(f, "{mask:#X}(")?;
        }
        if address.generic { write!(f, "generic({})", address.symbol) } else { f.write_str(&address.symbol) }?;
        if address.offset != 0 {
            write!(f, "+{}", address.offset)?;
        }
        f.write_str(if address.mask.is_some() { ")" } else { "" })
    }
}

/// Writes `scalars` with a level of braces for each length in `shape`.
fn initializer(f: &mut Formatter<'_>, scalars: &[Initial], shape: &[u64]) -> Result {
    let Some((_, inner)) = shape.split_first() else { return commas(f, scalars) };
    f.write_str("{")?;
    if inner.is_empty() {
        return commas(f, scalars).and_then(|()| f.write_str("}"));
    }
    join(f, scalars.chunks(inner.iter().product::<u64>().max(1) as usize), ", ", |f, row| initializer(f, row, inner))?;
    f.write_str("}")
}

impl Display for Variable {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{}.{}", self.linkage, self.space.name())?;
        if let Some(attribute) = &self.attribute {
            write!(f, " .attribute({attribute})")?;
        }
        if let Some(align) = self.align {
            write!(f, " .align {align}")?;
        }
        let mut shape = self.dimensions.clone();
        if self.vector > 1 {
            write!(f, " .v{}", self.vector)?;
            shape.push(self.vector.into());
        }
        write!(f, " .{}", self.ty.name())?;
        if let Some(pointer) = &self.pointer {
            write!(f, " {pointer}")?;
        }
        write!(f, " {}", self.name)?;
        for &length in &self.dimensions {
            if length == 0 { f.write_str("[]") } else { write!(f, "[{length}]") }?;
        }
        let Some(scalars) = &self.initializer else { return Ok(()) };
        if self.ty.is_opaque() {
            shape.push(1);
        }
        f.write_str(" = ")?;
        initializer(f, scalars, &shape)
    }
}

/// From a function's attribute or results up to its body.
fn signature(f: &mut Formatter<'_>, function: &Function, indent: &str) -> Result {
    if let Some(attribute) = &function.attribute {
        write!(f, ".attribute({attribute}) ")?;
    }
    if !function.results.is_empty() {
        f.write_str("(")?;
        commas(f, &function.results)?;
        f.write_str(") ")?;
    }
    write!(f, "{}(", function.name)?;
    join(f, &function.params, ",", |f, param| write!(f, "{indent}{param}"))?;
    f.write_str(")")?;
    for directive in &function.directives {
        f.write_str("\n")?;
        match directive {
            Directive::Pragma(strings) => pragma(f, strings)?,
            Directive::Tuning(name, values) => {
                write!(f, ".{name} ")?;
                commas(f, values)?;
            }
        }
    }
    Ok(())
}

impl Function {
    /// Its text up to the body.
    pub fn head(&self) -> impl Display {
        fmt::from_fn(|f| {
            write!(f, "\n{}.{} ", self.linkage, if self.is_kernel { "entry" } else { "func" })?;
            signature(f, self, "\n\t")
        })
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.head().fmt(f)?;
        let Some(body) = &self.body else { return f.write_str(";") };
        let mut text = String::new();
        body.write_registers(&mut text);
        body.statements.iter().for_each(|statement| body.write_statement(&mut text, statement));
        write!(f, "\n{{\n{text}}}")
    }
}

fn number(text: &mut String, before: &str, value: impl itoa::Integer) {
    text.push_str(before);
    text.push_str(itoa::Buffer::new().format(value));
}

fn formatted(text: &mut String, value: impl Display) {
    write!(text, "{value}").expect("a string takes any text");
}

fn position(text: &mut String, before: &str, Position { file, line, column }: Position) {
    number(text, before, file);
    number(text, " ", line);
    number(text, " ", column);
}

fn loc(text: &mut String, Loc { position: at, inlined, callers }: &Loc) {
    position(text, "\t.loc ", *at);
    if let Some(inlined) = inlined {
        text.extend([", function_name ", &inlined.function_label]);
        if inlined.function_offset != 0 {
            number(text, "+", inlined.function_offset);
        }
        position(text, ", inlined_at ", inlined.at);
    }
    if !callers.is_empty() {
        text.push_str(" //");
        for call in callers {
            formatted(text, format_args!(" @[ {}:{}:{}", Escaped(&call.path), call.line, call.column));
        }
        text.push_str(&" ]".repeat(callers.len()));
    }
    text.push('\n');
}

/// Bodies are most of a module, so they are appended to a string, which is much faster than a formatter.
impl Body {
    fn label(&self, label: Label) -> &str {
        &self.labels[label.0 as usize]
    }

    /// Appends the declarations of its registers.
    pub fn write_registers(&self, text: &mut String) {
        let mut kinds: Vec<((Type, u32), Vec<&str>)> = Vec::with_capacity(8);
        for register in self.registers.iter().filter(|register| !register.is_parameter) {
            match kinds.iter_mut().find(|(kind, _)| *kind == (register.ty, register.vector)) {
                Some((_, names)) => names.push(&register.name),
                None => kinds.push_mut(((register.ty, register.vector), Vec::with_capacity(64))).1.push(&register.name),
            }
        }
        for ((ty, vector), names) in kinds {
            for row in names.chunks(REGISTERS_ON_A_LINE) {
                text.push_str("\t.reg");
                if vector > 1 {
                    number(text, " .v", vector);
                }
                text.extend([" .", ty.name(), " ", row[0]]);
                row[1..].iter().for_each(|name| text.extend([", ", name]));
                text.push_str(";\n");
            }
        }
    }

    /// Appends a statement that uses its registers and labels, with the end of the line.
    pub fn write_statement(&self, text: &mut String, statement: &Statement) {
        match statement {
            Statement::Instruction(Instruction { guard, mnemonic, operands, .. }) => {
                self.write_instruction(text, *guard, mnemonic, operands)
            }
            Statement::Label(label) => text.extend([self.label(*label), ":\n"]),
            Statement::Loc(at) => loc(text, at),
            Statement::Variable(variable) => formatted(text, format_args!("\t{variable};\n")),
            Statement::Pragma(strings) => formatted(text, format_args!("\t{}\n", fmt::from_fn(|f| pragma(f, strings)))),
            Statement::BranchTargets(label, targets) => {
                let targets = fmt::from_fn(|f| commas(f, targets.iter().map(|&target| self.label(target))));
                formatted(text, format_args!("\t{}: .branchtargets {targets};\n", self.label(*label)))
            }
            Statement::CallTargets(label, targets) => {
                formatted(text, format_args!("\t{}: .calltargets {};\n", self.label(*label), targets.join(", ")))
            }
            Statement::Prototype(label, prototype) => {
                let prototype = fmt::from_fn(|f| signature(f, prototype, " "));
                formatted(text, format_args!("\t{}: .callprototype {prototype};\n", self.label(*label)))
            }
        }
    }

    /// [`Body::write_statement`] for an instruction whose mnemonic is `words` with dots between.
    pub fn write_instruction(
        &self,
        text: &mut String,
        guard: Option<Guard>,
        mnemonic: &Mnemonic,
        operands: &[Operand],
    ) {
        text.push('\t');
        if let Some(Guard { predicate, negated }) = guard {
            text.extend([if negated { "@!" } else { "@" }, &self.register(predicate).name, " "]);
        }
        text.push_str(&mnemonic.text);
        if !operands.is_empty() {
            self.operands(text, ' ', operands);
        }
        text.push_str(";\n");
    }

    fn operands(&self, text: &mut String, open: char, operands: &[Operand]) {
        text.push(open);
        for (index, operand) in operands.iter().enumerate() {
            if index > 0 {
                text.push_str(", ");
            }
            self.operand(text, operand);
        }
    }

    fn bracketed(&self, text: &mut String, [open, close]: [char; 2], operands: &[Operand], offset: i64) {
        self.operands(text, open, operands);
        if offset != 0 {
            number(text, "+", offset);
        }
        text.push(close);
    }

    fn operand(&self, text: &mut String, operand: &Operand) {
        match operand {
            Operand::Register(reg) => text.push_str(&self.register(*reg).name),
            Operand::Part(reg, part) => text.extend([&self.register(*reg).name, ".", part]),
            Operand::Not(reg) => text.extend(["!", &self.register(*reg).name]),
            Operand::Negated(inner) => self.operands(text, '-', slice::from_ref(inner)),
            Operand::Special(name) | Operand::Symbol(name, 0) => text.push_str(name),
            Operand::Constant(Constant::Int(value)) => number(text, "", *value),
            Operand::Constant(constant) => formatted(text, constant),
            Operand::Symbol(name, offset) => {
                text.push_str(name);
                number(text, "+", *offset);
            }
            Operand::Label(label) => text.push_str(self.label(*label)),
            Operand::Address(base, offset) => self.bracketed(text, ['[', ']'], slice::from_ref(base), *offset),
            Operand::Coordinates(all) => self.bracketed(text, ['[', ']'], all, 0),
            Operand::Vector(all) => self.bracketed(text, ['{', '}'], all, 0),
            Operand::List(all) => self.bracketed(text, ['(', ')'], all, 0),
            Operand::Pair(both) => {
                self.operand(text, &both[0]);
                self.operands(text, '|', &both[1..]);
            }
            Operand::Sink => text.push('_'),
        }
    }
}
