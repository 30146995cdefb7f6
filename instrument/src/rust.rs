//! What is particular to kernels written in Rust: their panics, and the checks that they call themselves.
//!
//! Both become calls that the planner gives a site. A panic is marked where the program's own code gives up, since
//! inside the panic handler its place is no longer known:
//!
//! - a call to a function of `core` that always panics;
//! - a call to `__assertfail`, which is what cuda_std's `assert_eq!` makes;
//! - a bare `trap`, which is all that `cuda_builder` and `panic=immediate-abort` leave of a panic.
//!
//! A `trap` may also be deliberate: if its line is the program's own or that of `nvptx::trap`, if it has no line and the
//! module panics by calls, or if nothing shows that it comes from Rust. It is then marked as a call to [`TRAP`].

use ptxsan_abi::check::Operation;
use ptxsan_ptx::{Body, Instruction, Item, Label, Mnemonic, Module, Name, Op, Operand, Statement};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Frame;
use crate::analysis::access::is_param_store;
use crate::call_graph::{CallGraph, defined};
use crate::runtime::AsanEntryPoint;

/// How a mark's name starts. The symbol of the function that panics follows, if there is one.
const MARK: &str = "__ptxsan_panic$";
/// The innermost frame of a trap that is not known to be a panic.
pub const TRAP: &str = "trap";
const ASSERT_FAIL: &str = "__assertfail";

/// What a call to a check of device-rt's kernel API, or to a mark, stands for.
pub(crate) fn entry_point(name: &str) -> Option<AsanEntryPoint> {
    match name {
        "__ptxsan_check_read" => Some(AsanEntryPoint::Asked(Operation::Read)),
        "__ptxsan_check_write" => Some(AsanEntryPoint::Asked(Operation::Write)),
        _ => name.starts_with(MARK).then_some(AsanEntryPoint::Panic),
    }
}

/// The frames of the call to `name`; for a mark, with the function that panics inside them, whose name says why.
pub(crate) fn frames_of_call<'a>(name: &'a str, frames: &[Frame<'a>]) -> Vec<Frame<'a>> {
    let callee = name.strip_prefix(MARK).filter(|callee| !callee.is_empty());
    let inner = callee.map(|function| Frame { function, file: None, line: 0, column: 0 });
    inner.into_iter().chain(frames.iter().copied()).collect()
}

/// Leaves the kernel API's checks to the runtime, and says whether the module has any.
pub(crate) fn remove_stand_ins(module: &mut Module) -> bool {
    let before = module.items.len();
    module.items.retain(|item| !matches!(item, Item::Function(function) if entry_point(&function.name).is_some()));
    module.items.len() < before
}

/// Puts a mark in front of each panic and each trap.
pub(crate) fn mark_panics(module: &mut Module) {
    let Some(panics) = Panics::of(module) else { return };
    let own = panics.outside_the_handler(module);
    for function in module.functions_mut().filter(|function| own.contains(&function.name)) {
        function.body.iter_mut().for_each(|body| panics.mark(body));
    }
}

/// Whether the file is one of the standard library's or cuda_std's.
pub(crate) fn is_library(path: &str) -> bool {
    let folders = ["/core/src/", "/alloc/src/", "/cuda_std/src/", "/cuda_std-"];
    path.ends_with(".rs") && folders.iter().any(|folder| path.contains(folder)) && !path.contains("/crates/core/src/")
}

/// The two manglings: `_RN…`, and C++'s with a hash as the last part of the path.
fn is_rust_symbol(symbol: &str) -> bool {
    let hash = symbol.strip_prefix("_ZN").and_then(|path| path.rsplit_once("17h")).map(|(_, hash)| hash.as_bytes());
    symbol.starts_with("_RN")
        || hash.is_some_and(|hash| hash.get(16) == Some(&b'E') && hash[..16].iter().all(u8::is_ascii_hexdigit))
}

fn callees(body: &Body) -> impl Iterator<Item = &Name> {
    body.instructions().filter_map(|instruction| instruction.as_call()?.name())
}

/// What kind of source file a line is in.
#[derive(Clone, Copy, PartialEq)]
enum SourceKind {
    /// No line is given.
    Unknown,
    /// It is not Rust.
    Foreign,
    /// `core` or cuda_std, but for the intrinsics.
    Library,
    Program,
}

impl SourceKind {
    fn of(path: &str) -> Self {
        let is_library =
            ["core/src/", "cuda_std"].iter().any(|part| path.contains(part)) && !path.contains("core_arch");
        match path.ends_with(".rs") {
            true if is_library => Self::Library,
            true => Self::Program,
            false => Self::Foreign,
        }
    }
}

/// How one module panics.
struct Panics {
    kinds: FxHashMap<u32, SourceKind>,
    /// The functions of the standard library that always panic, and the handler.
    functions: FxHashSet<Name>,
    /// Whether the handler prints anything.
    handler_prints: bool,
    /// Whether anything in the module comes from Rust.
    is_rust: bool,
}

impl Panics {
    /// `None` if the module has neither Rust nor a trap.
    fn of(module: &Module) -> Option<Self> {
        let kind = |item: &Item| {
            if let Item::File { index, path } = item { Some((*index, SourceKind::of(path))) } else { None }
        };
        let kinds: FxHashMap<u32, SourceKind> = module.items.iter().filter_map(kind).collect();
        let mut symbols =
            module.functions().map(|found| &found.name).chain(module.variables().map(|found| &found.name));
        let is_handler = |name: &str| name.ends_with("rust_begin_unwind");
        if kinds.values().all(|&kind| kind == SourceKind::Foreign)
            && !symbols.any(|name| is_rust_symbol(name) || is_handler(name))
        {
            let traps = |body: &Body| body.instructions().any(|found| found.op() == Op::Trap);
            let has_trap = module.functions().flat_map(|function| &function.body).any(traps);
            return has_trap.then(|| Self {
                kinds,
                functions: FxHashSet::default(),
                handler_prints: true,
                is_rust: false,
            });
        }

        let diverging = defined(module).filter_map(|function| Some((&function.name, function.body.as_ref()?)));
        let diverging: Vec<_> =
            diverging.filter(|(_, body)| body.instructions().all(|found| found.op() != Op::Return)).collect();
        let mut functions = FxHashSet::default();
        loop {
            let panics = |(name, body): &&(&Name, &Body)| {
                let is_in = |path: &str| is_rust_symbol(name) && name.contains(path);
                let fails = || callees(body).any(|callee| functions.contains(callee));
                is_handler(name) || is_in("4core9panicking") || (is_in("4core") || is_in("5alloc")) && fails()
            };
            let found: FxHashSet<Name> = diverging.iter().filter(panics).map(|&(name, _)| name.clone()).collect();
            if found.len() == functions.len() {
                break;
            }
            functions = found;
        }
        let (graph, all) = (CallGraph::new(module), defined(module).collect::<Vec<_>>());
        let prints =
            |id: usize| all[id].body.iter().flat_map(callees).any(|name| name == "vprintf" || name == ASSERT_FAIL);
        let handler_prints =
            graph.reaches(prints).into_iter().zip(all).any(|(prints, it)| prints && functions.contains(&it.name));
        Some(Self { kinds, functions, handler_prints, is_rust: true })
    }

    /// The functions that can run before any panic.
    fn outside_the_handler(&self, module: &Module) -> FxHashSet<Name> {
        let (graph, functions) = (CallGraph::new(module), defined(module).collect::<Vec<_>>());
        let mut work: Vec<usize> = (0..functions.len()).filter(|&id| !graph.nodes[id].is_extended).collect();
        let mut own = FxHashSet::default();
        while let Some(id) = work.pop() {
            if !self.functions.contains(&functions[id].name) && own.insert(functions[id].name.clone()) {
                work.extend(&graph.nodes[id].callees);
            }
        }
        own
    }

    /// The callee, if the instruction is to be marked; empty for a bare panic. `kind` is that of its own block's line.
    fn callee<'a>(&self, instruction: &'a Instruction, kind: SourceKind) -> Option<&'a str> {
        let is_bare = kind == SourceKind::Library || kind == SourceKind::Unknown && self.functions.is_empty();
        match instruction.as_call().and_then(|call| call.name()) {
            Some(name) if name == ASSERT_FAIL => (self.is_rust && kind != SourceKind::Foreign).then_some(""),
            Some(name) => self.functions.contains(name).then_some(name),
            None => (instruction.op() == Op::Trap).then_some(if self.is_rust && is_bare { "" } else { TRAP }),
        }
    }

    /// The statements to mark, in order, each with the function that panics.
    fn find(&self, body: &Body) -> Vec<(usize, Name)> {
        let mut branches: FxHashMap<Label, Vec<usize>> = FxHashMap::default();
        for (index, statement) in body.statements.iter().enumerate() {
            if let Some([Operand::Label(target)]) = statement.instruction().map(|found| &found.operands[..]) {
                branches.entry(*target).or_default().push(index);
            }
        }
        let mut found = Vec::new();
        // The kind of the latest `.loc`, that of the latest one in this block, and the branches to this statement.
        let (mut current, mut own, mut leading) = (SourceKind::Unknown, SourceKind::Unknown, Vec::new());
        let mut is_reached = true;
        for (index, statement) in body.statements.iter().enumerate() {
            match statement {
                Statement::Loc(loc) if loc.position.line == 0 => own = SourceKind::Unknown,
                Statement::Loc(loc) => {
                    own = self.kinds.get(&loc.position.file).copied().unwrap_or(SourceKind::Unknown);
                    current = own;
                }
                Statement::Label(label) if branches.contains_key(label) => {
                    (own, is_reached) = (SourceKind::Unknown, true);
                    leading.extend(&branches[label]);
                }
                Statement::Instruction(instruction) => {
                    let kind = if current == SourceKind::Foreign { current } else { own };
                    let callee = self.callee(instruction, kind).filter(|_| is_reached);
                    let leading = std::mem::take(&mut leading);
                    if let Some(callee) = callee {
                        // Panics that the compiler has merged are told apart by the branches to them.
                        if own == SourceKind::Unknown || own == SourceKind::Library && leading.len() > 1 {
                            found.extend(leading.into_iter().map(|branch| (branch, callee.into())));
                        }
                        found.push((index, callee.into()));
                    }
                    let ends = callee.is_some() || matches!(instruction.op(), Op::Exit | Op::Trap);
                    is_reached &= !ends || instruction.guard.is_some();
                }
                _ => {}
            }
        }
        found.sort_by_key(|(index, _)| *index);
        found
    }

    fn mark(&self, body: &mut Body) {
        for (index, callee) in self.find(body).into_iter().rev() {
            let Some(marked) = body.statements[index].instruction().cloned() else { continue };
            let like = |mnemonic: &str, operands| {
                Statement::Instruction(Instruction { mnemonic: Mnemonic::new(mnemonic), operands, ..marked.clone() })
            };
            let mark = format!("{MARK}{callee}").into();
            let mut added = vec![like("call", vec![Operand::Symbol(mark, 0), Operand::List(Vec::new())])];
            // A handler that prints nothing may loop for ever, and a second mark would end the thread with no trap.
            if marked.op() == Op::Branch || self.functions.contains(&callee) && !self.handler_prints {
                added.push(like("trap", Vec::new()));
            }
            // No call may come between another and the stores of its arguments.
            let is_boundary = |before: &Statement| {
                before
                    .instruction()
                    .is_some_and(|found| matches!(found.op(), Op::Call | Op::Branch | Op::IndexedBranch | Op::Return))
            };
            let start = body.statements[..index].iter().rposition(is_boundary).map_or(0, |last| last + 1);
            let is_store =
                |before: &mut Statement| marked.op() == Op::Call && before.instruction().is_some_and(is_param_store);
            let stores: Vec<Statement> = body.statements.extract_if(start..index, is_store).collect();
            let at = index - stores.len();
            body.statements.splice(at..at, added.into_iter().chain(stores));
        }
    }
}
