//! Writes trees as CUDA C++, so that nvcc unrolls, merges and rewrites them as it does a user's loops.

use super::tree::*;

pub fn module(kernels: &[&Kernel]) -> String {
    let head = format!(
        "extern __shared__ unsigned dynamic[];
template <int size> struct Padding {{ char bytes[size]; }};
#define ACCESS(prefix, name, code) __device__ prefix unsigned name(unsigned *p) {{ code; }}
#define BOTH(name, code) ACCESS(__forceinline__, name, code) ACCESS(__noinline__, Call##name, code)
BOTH(Read, return *p) BOTH(Written, *p = {STORED}; return 0) BOTH(Tallied, atomicAdd(p, 1); return 0)
__device__ __forceinline__ unsigned *generic(unsigned *p) {{ asm(\"mov.u64 %0, %0;\" : \"+l\"(p)); return p; }}\n"
    );
    kernels.iter().fold(head, |text, kernel| text + &function(kernel))
}

fn value(of: &Value) -> String {
    match of {
        Value::Constant(constant) => format!("{constant}u"),
        Value::Number(number) => format!("{number:?}"),
        Value::Special(special) => {
            let (name, axis) = match special {
                Special::Thread(axis) => ("threadIdx", axis),
                Special::Block(axis) => ("blockIdx", axis),
                Special::Threads(axis) => ("blockDim", axis),
                Special::Blocks(axis) => ("gridDim", axis),
            };
            format!("{name}.{}", ["x", "y"][*axis])
        }
        Value::Counter(depth) => format!("k{depth}"),
        Value::Entry(index) => format!("table[{} % {TABLE}]", value(index)),
        Value::Binary(operator, operands) => {
            let [left, right] = operands.each_ref().map(value);
            let sign = match operator {
                Operator::Add => "+",
                Operator::Subtract => "-",
                Operator::Multiply => "*",
                Operator::And => "&",
                Operator::Xor => "^",
                Operator::ShiftRight => ">>",
                Operator::Remainder => "%",
                Operator::Least => return format!("min({left}, {right})"),
            };
            format!("({left} {sign} {right})")
        }
    }
}

fn typed(of: &Value, is_signed: bool) -> String {
    format!("{}{}", if is_signed { "(int)" } else { "" }, value(of))
}

fn test(Condition { left, order, right, is_signed }: &Condition) -> String {
    let sign = match order {
        Order::Less => "<",
        Order::AtMost => "<=",
        Order::Unequal => "!=",
        Order::AtLeast => ">=",
        Order::Greater => ">",
    };
    format!("{} {sign} {}", typed(left, *is_signed), typed(right, *is_signed))
}

fn group(kernel: &Kernel, Group { object, route, index, is_signed, widening, walk, accesses }: &Group) -> String {
    let base = match route {
        Route::Direct => format!("p{object}"),
        Route::Generic | Route::Call => format!("generic(p{object})"),
        Route::Loaded => format!("(slots[in_grid] = p{object}, +slots[in_grid])"),
        Route::Chosen(other) => format!("(threadIdx.x % 2 ? p{other} : p{object})"),
    };
    let function = format!("{}{:?}", if *route == Route::Call { "Call" } else { "" }, kernel.objects[*object].role);
    let access = |Access { offset, guard, .. }: &Access| {
        format!("if ({}) sum += {function}(p + {offset});\n", guard.as_ref().map_or("true".into(), test))
    };
    let accesses: String = accesses.iter().map(access).collect();
    let widened = match widening {
        Widening::Plain => "",
        Widening::Subtracted => "at = at + (size_t)high - (size_t)low;",
        Widening::Loaded => "slots[in_grid] = (unsigned *)at; at = (long)slots[in_grid];",
    };
    let index = typed(index, *is_signed);
    format!("{{ long at = {index}; {widened} unsigned *p = {base} + at + {walk} * round;\n{accesses}}}\n")
}

fn statements(kernel: &Kernel, list: &[Statement]) -> String {
    let statement = |statement: &Statement| match statement {
        Statement::Group(accesses) => group(kernel, accesses),
        Statement::If(condition, body) => format!("if ({}) {{\n{}}}\n", test(condition), statements(kernel, body)),
        Statement::LeaveIf(condition) => format!("if ({}) break;\n", test(condition)),
        Statement::Loop(Loop { first, runs_while, step, body }) => {
            let [counter, first, step] = [&runs_while.left, first, step].map(value);
            let (test, body) = (test(runs_while), statements(kernel, body));
            format!(
                "{{ long round = 0; for (unsigned {counter} = {first}; {test}; {counter} += {step}, ++round) {{\n{body}}} }}\n"
            )
        }
    };
    list.iter().map(statement).collect()
}

fn function(kernel: &Kernel) -> String {
    let [mut variables, mut start, mut end] = [const { String::new() }; 3];
    for (number, object @ &Object { space, length, .. }) in kernel.objects.iter().enumerate() {
        let symbol = kernel.symbol(number);
        let declaration = format!("unsigned {symbol}[{length}];\n");
        match space {
            Space::Variable => variables += &format!("__device__ {declaration}"),
            Space::Constant => variables += &format!("__constant__ {declaration}"),
            Space::Shared => start += &format!("__shared__ {declaration}"),
            Space::Local => start += &declaration,
            _ => {}
        }
        let (address, length) = match space {
            Space::Allocation => (format!("{} + {}", POINTERS[number], object.bias()), String::new()),
            Space::DynamicShared => ("dynamic".into(), "SharedWords".into()),
            Space::Heap => ("(unsigned *)malloc(4 * HeapWords)".into(), "HeapWords".into()),
            _ => (symbol, length.to_string()),
        };
        start += &format!("unsigned *p{number} = {address};\n");
        if space.is_filled_by_kernel() {
            let (first, step) = if space.is_private() { ("0", "1") } else { ("in_block", "per_block") };
            let sweep = format!("for (unsigned at = {first}; at < {length}; at += {step})");
            start += &format!("{sweep} p{number}[at] = {} + at;\n", initial(number, 0));
            end += &format!("{sweep} sum += p{number}[at] * (at + 1);\n");
        }
        if space == Space::Heap {
            end += &format!("free(p{number});\n");
        }
    }
    let pointers =
        POINTERS.map(|name| format!("unsigned *{}{name}, ", if name == "slots" { "volatile *" } else { "" })).concat();
    let numbers = Number::ALL.map(|number| format!("unsigned {number:?}, ")).concat();
    let (name, padding, body) = (&kernel.name, kernel.padding(), statements(kernel, &kernel.body));
    format!(
        "{variables}extern \"C\" __global__ void {name}({pointers}{numbers}Padding<{padding}>) {{
const unsigned in_block = threadIdx.y * blockDim.x + threadIdx.x, per_block = blockDim.x * blockDim.y;
const unsigned in_grid = (blockIdx.y * gridDim.x + blockIdx.x) * per_block + in_block;
const long round = 0;
unsigned sum = 0;
{start}__syncthreads();\ndo {{\n{body}}} while (false);\n__syncthreads();\n{end}sums[in_grid] = sum;\n}}\n"
    )
}
