//! Writes trees as PTX, in the forms that compilers use. Nothing is optimized, so the model's counts are exact.

use std::fmt::Write;

use super::tree::*;

pub fn module(kernels: &[&Kernel]) -> String {
    let head = ".version 7.0\n.target sm_75\n.address_size 64\n.file 1 \"random.cu\"
.extern .shared .align 4 .b8 dynamic[];
.extern .func (.param .b64 block) malloc(.param .b64 size);
.extern .func free(.param .b64 block);\n";
    kernels.iter().fold(head.into(), |text, kernel| text + &Writer::new(kernel).finish())
}

struct Writer<'a> {
    kernel: &'a Kernel,
    /// What comes before the kernel.
    items: String,
    body: String,
    registers: u32,
    /// By object: its address in its own space, and its generic one.
    addresses: Vec<[String; 2]>,
    counters: Vec<String>,
    exits: Vec<String>,
}

macro_rules! emit {
    ($writer:ident, $($text:tt)*) => { writeln!($writer.body, $($text)*).unwrap() };
}

fn state_space(space: Space) -> &'static str {
    match space {
        Space::Allocation | Space::Variable => ".global",
        Space::Constant => ".const",
        Space::Shared | Space::DynamicShared => ".shared",
        Space::Local => ".local",
        Space::Heap => "",
    }
}

/// One access. It may use `%loaded` and `%sum`.
fn instruction(role: Role, guard: &str, space: &str, address: &str) -> String {
    match role {
        Role::Read => format!("{guard} ld{space}.u32 %loaded, [{address}]; {guard} add.u32 %sum, %sum, %loaded;"),
        Role::Written => format!("{guard} st{space}.u32 [{address}], {STORED};"),
        Role::Tallied => format!("{guard} atom{space}.add.u32 %loaded, [{address}], 1;"),
    }
}

impl<'a> Writer<'a> {
    fn new(kernel: &'a Kernel) -> Self {
        let (items, body, addresses, counters, exits) = Default::default();
        Self { kernel, items, body, registers: 0, addresses, counters, exits }
    }

    /// A new register or label.
    fn fresh(&mut self, prefix: &str) -> String {
        self.registers += 1;
        format!("{prefix}{}", self.registers)
    }

    /// Emits an instruction whose first operand is a new register.
    fn make(&mut self, prefix: &str, opcode: &str, operands: &[&str]) -> String {
        let result = self.fresh(prefix);
        emit!(self, "{opcode} {result}, {};", operands.join(", "));
        result
    }

    fn value(&mut self, value: &Value) -> String {
        match value {
            Value::Constant(constant) => self.make("%r", "mov.u32", &[&(*constant as i32).to_string()]),
            Value::Number(number) => format!("%{number:?}"),
            Value::Special(special) => {
                let (name, axis) = match special {
                    Special::Thread(axis) => ("tid", axis),
                    Special::Block(axis) => ("ctaid", axis),
                    Special::Threads(axis) => ("ntid", axis),
                    Special::Blocks(axis) => ("nctaid", axis),
                };
                self.make("%r", "mov.u32", &[&format!("%{name}.{}", ["x", "y"][*axis])])
            }
            Value::Counter(depth) => self.counters[*depth].clone(),
            Value::Entry(index) => {
                let index = self.value(index);
                let index = self.make("%r", "and.b32", &[&index, &(TABLE - 1).to_string()]);
                let address = self.make("%rd", "mad.wide.u32", &[&index, "4", "%table"]);
                self.make("%r", "ld.global.u32", &[&format!("[{address}]")])
            }
            Value::Binary(operator, operands) => {
                let opcode = match operator {
                    Operator::Add => "add.s32",
                    Operator::Subtract => "sub.s32",
                    Operator::Multiply => "mul.lo.s32",
                    Operator::And => "and.b32",
                    Operator::Xor => "xor.b32",
                    Operator::ShiftRight => "shr.u32",
                    Operator::Remainder => "rem.u32",
                    Operator::Least => "min.u32",
                };
                let (left, right) = (self.value(&operands[0]), self.operand(&operands[1]));
                self.make("%r", opcode, &[&left, &right])
            }
        }
    }

    fn operand(&mut self, value: &Value) -> String {
        if let Value::Constant(constant) = value { (*constant as i32).to_string() } else { self.value(value) }
    }

    /// A predicate that is true where the condition `is` as given.
    fn test(&mut self, Condition { left, order, right, is_signed }: &Condition, is: bool) -> String {
        let names = match order {
            Order::Less => ["ge", "lt"],
            Order::AtMost => ["gt", "le"],
            Order::Unequal => ["eq", "ne"],
            Order::AtLeast => ["lt", "ge"],
            Order::Greater => ["le", "gt"],
        };
        let opcode = format!("setp.{}.{}32", names[usize::from(is)], if *is_signed { 's' } else { 'u' });
        let (left, right) = (self.value(left), self.operand(right));
        self.make("%p", &opcode, &[&left, &right])
    }

    fn jump(&mut self, condition: &Condition, is: bool, label: &str) {
        let predicate = self.test(condition, is);
        emit!(self, "@{predicate} bra {label};");
    }

    /// The register that a group's offsets start from.
    fn pointer(&mut self, group: &Group) -> String {
        let [own, generic] = self.addresses[group.object].clone();
        let base = match group.route {
            Route::Direct => own,
            Route::Generic | Route::Call => generic,
            Route::Loaded => {
                emit!(self, "st.global.u64 [%slots], {generic};");
                self.make("%rd", "ld.global.u64", &["[%slots]"])
            }
            Route::Chosen(other) => {
                self.make("%rd", "selp.b64", &[&self.addresses[other][1].clone(), &generic, "%odd"])
            }
        };
        let (mut index, sign) = (self.value(&group.index), if group.is_signed { 's' } else { 'u' });
        if group.widening != Widening::Plain {
            let wide = self.make("%rd", &format!("cvt.{sign}64.{sign}32"), &[&index]);
            if group.widening == Widening::Loaded {
                emit!(self, "st.global.u64 [%slots], {wide}; ld.global.u64 {wide}, [%slots];");
            } else {
                let [high, low] = ["[high]", "[low]"].map(|param| self.make("%rd", "ld.param.u64", &[param]));
                emit!(self, "add.s64 {wide}, {wide}, {high}; sub.s64 {wide}, {wide}, {low};");
            }
            if base.starts_with("%rd") {
                return self.make("%rd", "mad.lo.s64", &[&wide, "4", &base]);
            }
            index = self.make("%r", "cvt.u32.u64", &[&wide]);
        }
        if !base.starts_with("%rd") {
            let bytes = self.make("%r", "shl.b32", &[&index, "2"]);
            return self.make("%r", "add.s32", &[&base, &bytes]);
        }
        let bytes = match group.accesses[0].line % 3 {
            0 => return self.make("%rd", &format!("mad.wide.{sign}32"), &[&index, "4", &base]),
            1 => self.make("%rd", &format!("mul.wide.{sign}32"), &[&index, "4"]),
            _ => {
                let wide = self.make("%rd", &format!("cvt.{sign}64.{sign}32"), &[&index]);
                self.make("%rd", "shl.b64", &[&wide, "2"])
            }
        };
        self.make("%rd", "add.s64", &[&base, &bytes])
    }

    fn accesses(&mut self, group: &Group, pointer: &str) {
        let Object { space, role, .. } = self.kernel.objects[group.object];
        let space = if group.route == Route::Direct { state_space(space) } else { "" };
        for Access { line, offset, guard } in &group.accesses {
            let guard = guard.as_ref().map(|guard| format!("@{}", self.test(guard, true))).unwrap_or_default();
            emit!(self, ".loc 1 {line} 1");
            if group.route != Route::Call {
                emit!(self, "{}", instruction(role, &guard, space, &format!("{pointer}+{}", 4 * offset)));
                continue;
            }
            let (callee, access) =
                (format!("{}_line{line}", self.kernel.name), instruction(role, "", "", &format!("%at+{}", 4 * offset)));
            self.items += &format!(
                ".func (.param .b32 new) {callee}(.param .b64 at, .param .b32 old) {{ .reg .b32 %sum, %loaded; .reg .b64 %at;
.loc 1 {line} 1\nld.param.b64 %at, [at]; ld.param.b32 %sum, [old]; {access} st.param.b32 [new], %sum; ret; }}\n"
            );
            let skip = self.fresh("$L");
            if let Some(predicate) = guard.strip_prefix('@') {
                emit!(self, "@!{predicate} bra {skip};");
            }
            emit!(self, "{{ .param .b64 at; .param .b32 old; .param .b32 new; st.param.b64 [at], {pointer};");
            emit!(
                self,
                "st.param.b32 [old], %sum; call (new), {callee}, (at, old); ld.param.b32 %sum, [new]; }}\n{skip}:"
            );
        }
        emit!(self, ".loc 1 1 1");
    }

    fn statement(&mut self, statement: &Statement) {
        match statement {
            Statement::Group(group) => {
                let pointer = self.pointer(group);
                self.accesses(group, &pointer);
            }
            Statement::If(condition, body) => {
                let end = self.fresh("$L");
                self.jump(condition, false, &end);
                body.iter().for_each(|statement| self.statement(statement));
                emit!(self, "{end}:");
            }
            Statement::LeaveIf(condition) => self.jump(condition, true, &self.exits.last().unwrap().clone()),
            Statement::Loop(a_loop) => self.a_loop(a_loop),
        }
    }

    fn a_loop(&mut self, Loop { first, runs_while, step, body }: &Loop) {
        let (first, step, again, end) = (self.value(first), self.operand(step), self.fresh("$L"), self.fresh("$L"));
        let counter = self.make("%r", "mov.u32", &[&first]);
        self.counters.push(counter.clone());
        self.exits.push(end.clone());
        // An optimizer tests once before the loop, and then at its foot.
        let is_rotated = !self.registers.is_multiple_of(4);
        if is_rotated {
            self.jump(runs_while, false, &end);
        }
        let walker = |statement: &'_ Statement| match statement {
            Statement::Group(group) if group.walk != 0 => Some((self.pointer(group), group.walk)),
            _ => None,
        };
        let walkers: Vec<_> = body.iter().map(walker).collect();
        emit!(self, "{again}:");
        if !is_rotated {
            self.jump(runs_while, false, &end);
        }
        for (statement, walker) in body.iter().zip(&walkers) {
            match (statement, walker) {
                (Statement::Group(group), Some((pointer, _))) => self.accesses(group, pointer),
                _ => self.statement(statement),
            }
        }
        for (pointer, walk) in walkers.iter().flatten() {
            emit!(
                self,
                "add.s{} {pointer}, {pointer}, {};",
                if pointer.starts_with("%rd") { 64 } else { 32 },
                4 * walk
            );
        }
        emit!(self, "add.s32 {counter}, {counter}, {step};");
        match is_rotated {
            true => self.jump(runs_while, true, &again),
            false => emit!(self, "bra {again};"),
        }
        emit!(self, "{end}:");
        self.counters.pop();
        self.exits.pop();
    }

    fn declare(&mut self, number: usize, object @ Object { space, length, .. }: Object) -> [String; 2] {
        let symbol = if space == Space::DynamicShared { "dynamic".into() } else { self.kernel.symbol(number) };
        let state_space = state_space(space);
        let declaration = format!("{state_space} .align 4 .b8 {symbol}[{}];\n", 4 * length);
        match space {
            Space::Allocation => {
                let generic = self.make("%rd", "ld.param.u64", &[&format!("[{}]", POINTERS[number])]);
                if object.bias() > 0 {
                    emit!(self, "add.s64 {generic}, {generic}, {};", 4 * object.bias());
                }
                return [self.make("%rd", "cvta.to.global.u64", &[&generic]), generic];
            }
            Space::Heap => {
                let (size, block) = (self.make("%rd", "mul.wide.u32", &["%HeapWords", "4"]), self.fresh("%rd"));
                emit!(self, "{{ .param .b64 size; .param .b64 block; st.param.b64 [size], {size};");
                emit!(self, "call (block), malloc, (size); ld.param.b64 {block}, [block]; }}");
                return [block.clone(), block];
            }
            Space::Variable | Space::Constant => self.items += &declaration,
            Space::Shared | Space::Local => self.body += &declaration,
            Space::DynamicShared => {}
        }
        let wide = self.make("%rd", "mov.u64", &[&symbol]);
        let generic = self.make("%rd", &format!("cvta{state_space}.u64"), &[&wide]);
        [if space.is_shared() { self.make("%r", "mov.u32", &[&symbol]) } else { wide }, generic]
    }

    /// Has the owners of each object that the kernel fills do `work` on word `%at` of it, whose address is `%word`.
    fn sweep(&mut self, work: impl Fn(usize, &str) -> String) {
        for (number, object) in
            self.kernel.objects.iter().enumerate().filter(|(_, object)| object.space.is_filled_by_kernel())
        {
            let (first, step) = if object.space.is_private() { ("0", "1") } else { ("%in_block", "%per_block") };
            let length = match object.space {
                Space::DynamicShared => "%SharedWords".into(),
                Space::Heap => "%HeapWords".into(),
                _ => object.length.to_string(),
            };
            let (again, end, base) = (self.fresh("$L"), self.fresh("$L"), self.addresses[number][0].clone());
            let (opcode, word) =
                if object.space.is_shared() { ("mad.lo", self.fresh("%r")) } else { ("mad.wide", self.fresh("%rd")) };
            emit!(self, "mov.u32 %at, {first}; setp.ge.u32 %more, %at, {length}; @%more bra {end};");
            emit!(self, "{again}: {opcode}.u32 {word}, %at, 4, {base};");
            emit!(self, "{}", work(number, state_space(object.space)).replace("%word", &word));
            emit!(self, "add.u32 %at, %at, {step}; setp.lt.u32 %more, %at, {length}; @%more bra {again};\n{end}:");
        }
    }

    fn finish(mut self) -> String {
        let kernel = self.kernel;
        Number::ALL
            .iter()
            .for_each(|number| emit!(self, ".reg .b32 %{number:?}; ld.param.u32 %{number:?}, [{number:?}];"));
        self.body += "mov.u32 %at, %tid.x; and.b32 %loaded, %at, 1; setp.eq.u32 %odd, %loaded, 1;
mov.u32 %per_block, %ntid.x; mov.u32 %loaded, %tid.y; mad.lo.u32 %in_block, %loaded, %per_block, %at;
mov.u32 %loaded, %ntid.y; mul.lo.u32 %per_block, %per_block, %loaded;
mov.u32 %at, %ctaid.x; mov.u32 %loaded, %ctaid.y; mov.u32 %sum, %nctaid.x; mad.lo.u32 %at, %loaded, %sum, %at;
mad.lo.u32 %at, %at, %per_block, %in_block; mov.u32 %sum, 0;
ld.param.u64 %table, [table]; cvta.to.global.u64 %table, %table;
ld.param.u64 %slots, [slots]; cvta.to.global.u64 %slots, %slots; mad.wide.u32 %slots, %at, 8, %slots;
ld.param.u64 %sums, [sums]; cvta.to.global.u64 %sums, %sums; mad.wide.u32 %sums, %at, 4, %sums;\n";
        self.addresses =
            kernel.objects.iter().enumerate().map(|(number, object)| self.declare(number, *object)).collect();
        self.sweep(|number, space| {
            format!("add.u32 %loaded, %at, {}; st{space}.u32 [%word], %loaded;", initial(number, 0))
        });
        emit!(self, "bar.sync 0;");
        self.exits.push("$done".into());
        kernel.body.iter().for_each(|statement| self.statement(statement));
        emit!(self, "$done: bar.sync 0;");
        self.sweep(|_, space| {
            format!("ld{space}.u32 %loaded, [%word]; mad.lo.u32 %sum, %loaded, %at, %sum; add.u32 %sum, %sum, %loaded;")
        });
        for (_, [block, _]) in
            kernel.objects.iter().zip(&self.addresses).filter(|(object, _)| object.space == Space::Heap)
        {
            emit!(self, "{{ .param .b64 block; st.param.b64 [block], {block}; call free, (block); }}");
        }

        let pointers = POINTERS.map(|name| format!(".param .u64 {name}, ")).concat();
        let numbers = Number::ALL.map(|number| format!(".param .u32 {number:?}, ")).concat();
        let Self { items, body, registers, .. } = self;
        let (name, padding, count) = (&kernel.name, kernel.padding(), registers + 1);
        format!(
            "{items}.visible .entry {name}({pointers}{numbers}.param .b8 padding[{padding}]) {{
.reg .b32 %r<{count}>; .reg .b64 %rd<{count}>; .reg .pred %p<{count}>;
.reg .b32 %sum, %loaded, %at, %in_block, %per_block; .reg .b64 %table, %slots, %sums; .reg .pred %odd, %more;
.loc 1 1 1\n{body}st.global.u32 [%sums], %sum;\nret;\n}}\n"
        )
    }
}
