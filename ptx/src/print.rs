//! The tree back to text. Parsing what is printed gives the same tree.

use std::fmt::{Display, Formatter, Result, Write};

use crate::*;

/// Writes `items` with `separator` between them.
fn join<W: Write, T>(
    f: &mut W,
    items: impl IntoIterator<Item = T>,
    separator: &str,
    mut write: impl FnMut(&mut W, T) -> Result,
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

/// PTX spells a negative offset `+-4`.
fn offset(f: &mut impl Write, offset: i64) -> Result {
    if offset == 0 { Ok(()) } else { write!(f, "+{offset}") }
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
            Self::Int(value) => value.fmt(f),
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
        offset(f, address.offset)?;
        f.write_str(if address.mask.is_some() { ")" } else { "" })
    }
}

/// Writes `scalars` with a level of braces for each length in `shape`.
fn initializer(f: &mut Formatter<'_>, scalars: &[Initial], shape: &[u64]) -> Result {
    let Some((_, inner)) = shape.split_first() else { return commas(f, scalars) };
    f.write_str("{")?;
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

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "\n{}.{} ", self.linkage, if self.is_kernel { "entry" } else { "func" })?;
        signature(f, self, "\n\t")?;
        match &self.body {
            Some(body) => write!(f, "\n{{\n{body}}}"),
            None => f.write_str(";"),
        }
    }
}

impl Display for Position {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        write!(f, "{} {} {}", self.file, self.line, self.column)
    }
}

impl Display for Body {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let mut registers: Vec<&Register> = self.registers.iter().filter(|register| !register.is_parameter).collect();
        let kind = |register: &Register| (register.ty as u8, register.vector);
        registers.sort_by_key(|register| kind(register));
        for row in registers.chunk_by(|a, b| kind(a) == kind(b)).flat_map(|same| same.chunks(12)) {
            f.write_str("\t.reg ")?;
            if row[0].vector > 1 {
                write!(f, ".v{} ", row[0].vector)?;
            }
            write!(f, ".{} ", row[0].ty.name())?;
            commas(f, row.iter().map(|register| &register.name))?;
            f.write_str(";\n")?;
        }
        // Most of a module is instructions, which are much faster put together in a string than piece by piece.
        let mut line = String::new();
        self.statements.iter().try_for_each(|statement| {
            let Statement::Instruction(instruction) = statement else { return self.statement(f, statement) };
            line.clear();
            self.instruction(&mut line, instruction).and_then(|()| f.write_str(&line))
        })
    }
}

impl Body {
    fn label(&self, label: Label) -> &str {
        &self.labels[label.0 as usize]
    }

    fn statement(&self, f: &mut Formatter<'_>, statement: &Statement) -> Result {
        if let Statement::Label(label) = statement {
            return writeln!(f, "{}:", self.label(*label));
        }
        f.write_str("\t")?;
        match statement {
            Statement::Label(_) | Statement::Instruction(_) => {}
            Statement::Variable(variable) => variable.fmt(f)?,
            Statement::Pragma(strings) => return pragma(f, strings).and_then(|()| f.write_str("\n")),
            Statement::Loc(Loc { position, inlined, callers }) => {
                write!(f, ".loc {position}")?;
                if let Some(inlined) = inlined {
                    write!(f, ", function_name {}", inlined.function_label)?;
                    offset(f, inlined.function_offset as i64)?;
                    write!(f, ", inlined_at {}", inlined.at)?;
                }
                if !callers.is_empty() {
                    f.write_str(" //")?;
                    callers
                        .iter()
                        .try_for_each(|call| write!(f, " @[ {}:{}:{}", Escaped(&call.path), call.line, call.column))?;
                    f.write_str(&" ]".repeat(callers.len()))?;
                }
                return f.write_str("\n");
            }
            Statement::BranchTargets(label, targets) => {
                write!(f, "{}: .branchtargets ", self.label(*label))?;
                commas(f, targets.iter().map(|&target| self.label(target)))?;
            }
            Statement::CallTargets(label, targets) => {
                write!(f, "{}: .calltargets {}", self.label(*label), targets.join(", "))?
            }
            Statement::Prototype(label, prototype) => {
                write!(f, "{}: .callprototype ", self.label(*label))?;
                signature(f, prototype, " ")?;
            }
        }
        f.write_str(";\n")
    }

    fn instruction(&self, f: &mut String, instruction: &Instruction) -> Result {
        f.push('\t');
        if let Some(Guard { predicate, negated }) = instruction.guard {
            f.extend([if negated { "@!" } else { "@" }, &self.register(predicate).name, " "]);
        }
        f.write_str(&instruction.mnemonic)?;
        self.operands(f, if instruction.operands.is_empty() { "" } else { " " }, &instruction.operands, ";\n")
    }

    fn operands(&self, f: &mut String, open: &str, operands: &[Operand], close: &str) -> Result {
        f.write_str(open)?;
        join(f, operands, ", ", |f, operand| self.operand(f, operand))?;
        f.write_str(close)
    }

    fn operand(&self, f: &mut String, operand: &Operand) -> Result {
        match operand {
            Operand::Register(reg) => f.write_str(&self.register(*reg).name),
            Operand::Part(reg, part) => write!(f, "{}.{part}", self.register(*reg).name),
            Operand::Not(reg) => write!(f, "!{}", self.register(*reg).name),
            Operand::Negated(inner) => self.operands(f, "-", std::slice::from_ref(inner), ""),
            Operand::Special(name) => f.write_str(name),
            Operand::Constant(constant) => write!(f, "{constant}"),
            Operand::Symbol(name, bytes) => f.write_str(name).and_then(|()| offset(f, *bytes)),
            Operand::Label(label) => f.write_str(self.label(*label)),
            Operand::Address(base, bytes) => {
                self.operands(f, "[", std::slice::from_ref(base), "")?;
                offset(f, *bytes)?;
                f.write_str("]")
            }
            Operand::Coordinates(all) => self.operands(f, "[", all, "]"),
            Operand::Vector(all) => self.operands(f, "{", all, "}"),
            Operand::List(all) => self.operands(f, "(", all, ")"),
            Operand::Pair(both) => join(f, both.iter(), "|", |f, one| self.operand(f, one)),
            Operand::Sink => f.write_str("_"),
        }
    }
}
