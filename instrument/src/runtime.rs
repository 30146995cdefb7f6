//! device-rt as the instrumenter sees it: its names, and how its PTX is linked into a module.

use std::sync::LazyLock;

use ptxsan_abi::check::Operation;
use ptxsan_abi::control::LINK_SYMBOL;
use ptxsan_ptx::{Function, Instruction, Item, Linkage, Module, Name, Operand, Statement, Variable};
use rustc_hash::FxHashSet;

use crate::emit::{STALLED, stalled_clusters};
use crate::{embed, heap};

pub(crate) const CHECK: &str = "__asan_check";
pub(crate) const BOUNDS: &str = "__asan_bounds";
pub(crate) const RESOLVE: &str = "__asan_resolve";
pub(crate) const MOVE: &str = "__asan_move";
pub(crate) const FILL: &str = "__asan_fill";
pub(crate) const PANIC: &str = "__asan_panic";
/// The runtime's name for dynamic shared memory.
pub(crate) const DYNAMIC_SHARED: &str = "__ptxsan_dynamic_shared";

const ENTRY_POINTS: &str = "__ptxsan_entry_points";

static RUNTIME: LazyLock<Module> = LazyLock::new(|| {
    ptxsan_ptx::parse(include_str!("../../device-rt/device-rt.ptx")).expect("every test of this crate parses it")
});

/// Does the work that the first module to be instrumented would else wait for. Call it on a thread that is idle.
pub fn warm_up() {
    LazyLock::force(&RUNTIME);
}

/// One of the functions that LLVM's AddressSanitizer pass calls, or that stand for the runtime in Rust kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Face {
    /// With no size, the call gives it.
    Access {
        operation: Operation,
        size: Option<u64>,
        recovers: bool,
    },
    Move,
    Fill,
    /// A range that a kernel asks about, in the module's own mode and beside the usual checks.
    Asked(Operation),
    Panic,
}

impl Face {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix("__asan_")?;
        let (name, recovers) = name.strip_suffix("_noabort").map_or((name, false), |name| (name, true));
        let (operation, size) = match name {
            "memcpy" | "memmove" if !recovers => return Some(Self::Move),
            "memset" if !recovers => return Some(Self::Fill),
            _ => match name.strip_prefix("load") {
                Some(size) => (Operation::Read, size),
                None => (Operation::Write, name.strip_prefix("store")?),
            },
        };
        matches!(size, "1" | "2" | "4" | "8" | "16" | "N").then(|| Self::Access {
            operation,
            size: size.parse().ok(),
            recovers,
        })
    }

    pub fn arguments(self) -> usize {
        match self {
            Self::Access { size: Some(_), .. } => 1,
            Self::Access { size: None, .. } | Self::Asked(_) => 2,
            Self::Panic => 0,
            Self::Move | Self::Fill => 3,
        }
    }
}

/// Whether the runtime has a function of this name.
pub(crate) fn defines(name: &str) -> bool {
    name.starts_with("__asan_") && RUNTIME.functions().any(|function| function.name == name)
}

/// Calls `visit` on each symbol that the function's instructions name.
fn for_each_symbol<'a>(function: &'a Function, mut visit: impl FnMut(&'a Name)) {
    for operand in function.body.iter().flat_map(|body| body.instructions()).flat_map(|found| &found.operands) {
        operand.for_each_leaf(&mut |leaf| {
            if let Operand::Symbol(name, _) = leaf {
                visit(name);
            }
        });
    }
}

/// Puts the parts of the runtime that `module` names in front of it, in place of its own declarations of them.
pub(crate) fn link(module: &mut Module) {
    let (mut work, mut may_stall) = (vec![LINK_SYMBOL, CHECK], false);
    let callable: Vec<&str> =
        [BOUNDS, RESOLVE, MOVE, FILL, PANIC].into_iter().chain(heap::FUNCTIONS.map(|found| found.checked)).collect();
    for function in module.functions() {
        work.extend(defines(&function.name).then_some(function.name.as_str()));
        for_each_symbol(function, |name| {
            work.extend(callable.iter().find(|&known| name == known));
            may_stall |= name == STALLED;
        });
    }
    let mut needed: FxHashSet<Name> = FxHashSet::default();
    while let Some(name) = work.pop() {
        if needed.insert(name.into()) {
            for function in RUNTIME.functions().filter(|function| function.name == name) {
                for_each_symbol(function, |name| work.push(name));
            }
        }
    }

    let has_generic_params =
        module.functions().flat_map(|function| function.body.iter().flat_map(|body| body.instructions())).any(
            |instruction| instruction.opcode() == "cvta" && instruction.space() == Some(ptxsan_ptx::StateSpace::Param),
        );
    // Arrays of dynamic shared memory must all start at one address, whatever alignment they ask for.
    let variables = module
        .variables()
        .chain(module.functions().flat_map(|function| &function.body).flat_map(|body| body.variables()));
    let dynamic_alignment = variables.filter(|variable| variable.is_dynamic_shared()).map(Variable::alignment).max();

    let linked = RUNTIME.items.iter().filter_map(|item| match item {
        Item::Variable(variable) if variable.name == DYNAMIC_SHARED => {
            Some(Item::Variable(Variable { align: dynamic_alignment.or(variable.align), ..variable.clone() }))
        }
        Item::Variable(variable) => needed.contains(&variable.name).then(|| item.clone()),
        Item::Function(function) => {
            needed.contains(&function.name).then(|| Item::Function(adapted(function, has_generic_params)))
        }
        _ => None,
    });
    let linked: Vec<Item> = linked.collect();
    let is_supplied =
        |name: &Name| linked.iter().any(|item| matches!(item, Item::Function(function) if function.name == *name));
    module.items.retain(|item| !matches!(item, Item::Function(function) if is_supplied(&function.name)));
    module.items.splice(0..0, linked.into_iter().chain(may_stall.then(stalled_clusters)));
    // ptxas gives a function whose address is taken the standard calling convention. With the one that it tailors
    // otherwise, it runs out of predicate registers in some large kernels, and refuses them (error C7600).
    let called = RUNTIME.functions().filter(|function| function.body.is_some() && needed.contains(&function.name));
    module
        .items
        .push(embed::array(ENTRY_POINTS, called.map(|function| embed::address(&function.name, false)).collect()));
    module.items.extend(convention_keeper());
    module.version = module.version.max(RUNTIME.version);
}

/// A kernel that nobody launches. ptxas keeps the standard convention only for the functions that are reached from the
/// first kernel that it compiles, and it starts with those that take a function's address. Without this one, a kernel
/// with no checks may come first, and the runtime's registers are then added to every other kernel's.
fn convention_keeper() -> Option<Item> {
    let text = format!(
        ".version 6.0\n.target sm_52\n.address_size 64\n.global .u64 {ENTRY_POINTS}[1]; \
         .entry __ptxsan_convention() {{ .reg .b64 %table; mov.u64 %table, {ENTRY_POINTS}; ret; }}"
    );
    ptxsan_ptx::parse(&text).expect("every test of this crate parses it").items.pop()
}

fn adapted(function: &Function, has_generic_params: bool) -> Function {
    let mut function = function.clone();
    if function.linkage != Linkage::Extern {
        function.linkage = Linkage::Internal;
    }
    for statement in function.body.iter_mut().flat_map(|body| &mut body.statements) {
        if let Statement::Instruction(Instruction { mnemonic, operands, .. }) = statement
            && *mnemonic == "isspacep.param"
            && !has_generic_params
        {
            // Old targets lack the instruction, and without `cvta.param` the answer is no.
            (*mnemonic, operands[1]) = ("mov.pred".into(), Operand::int(0));
        }
    }
    function
}
