//! Who calls whom, and the numbering of call paths that lets a report name the whole chain of calls.
//!
//! The chains that lead to a function are numbered from 1, and 0 means that the chain is not known. A call adds a
//! constant to its own function's number to get the callee's, so passing the chain along costs one addition. This is
//! Ball and Larus's path numbering, on the call graph.

use ptxsan_ptx::cfg::reverse_postorder;
use ptxsan_ptx::{Function, Initial, Item, Module, Name, Operand, Statement};
use rustc_hash::FxHashMap;

/// An index among the functions that the module defines.
pub(crate) type FunctionId = usize;

/// The call path that a call passes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallPath {
    /// The caller's, plus this.
    Longer(u64),
    /// The caller's: a function that calls itself shows once.
    Same,
    /// 0, where the call closes a wider cycle or the numbers run out.
    Lost,
}

#[derive(Default)]
pub(crate) struct Node {
    /// The callee of each direct call to a function of the module, in order.
    pub callees: Vec<FunctionId>,
    /// The call path that each of them passes.
    pub call_paths: Vec<CallPath>,
    pub calls_indirectly: bool,
    pub is_address_taken: bool,
    /// Whether all its calls are known, so that it can take more parameters.
    pub is_extended: bool,
}

pub(crate) struct CallGraph {
    pub nodes: Vec<Node>,
    /// The functions that an indirect call can reach.
    pub pointed_to: Vec<FunctionId>,
    kernels: Vec<FunctionId>,
    ids: FxHashMap<Name, FunctionId>,
}

pub(crate) fn defined(module: &Module) -> impl Iterator<Item = &Function> {
    module.functions().filter(|function| function.body.is_some())
}

impl CallGraph {
    pub fn new(module: &Module) -> Self {
        let functions: Vec<&Function> = defined(module).collect();
        let mut ids: FxHashMap<_, _> =
            functions.iter().enumerate().map(|(id, function)| (function.name.clone(), id)).collect();
        let mut taken: Vec<&Name> = Vec::new();
        for item in &module.items {
            if let Item::Alias { alias, aliasee } = item {
                taken.push(aliasee);
                ids.extend(ids.get(aliasee).map(|&id| (alias.clone(), id)));
            }
        }
        let bodies = || functions.iter().flat_map(|function| &function.body);
        for variable in module.variables().chain(bodies().flat_map(|body| body.variables())) {
            let initials = variable.initializer.iter().flatten();
            taken.extend(
                initials.filter_map(|initial| if let Initial::Address(to) = initial { Some(&to.symbol) } else { None }),
            );
        }

        let mut nodes: Vec<Node> = functions.iter().map(|_| Node::default()).collect();
        for (node, body) in nodes.iter_mut().zip(bodies()) {
            for statement in &body.statements {
                match statement {
                    Statement::CallTargets(_, targets) => taken.extend(targets),
                    Statement::Instruction(instruction) => match instruction.as_call() {
                        Some(call) => {
                            node.calls_indirectly |= call.name().is_none();
                            node.callees.extend(call.name().and_then(|name| ids.get(name)));
                            taken.extend(call.arguments.iter().filter_map(symbol));
                        }
                        None => taken.extend(instruction.operands.iter().filter_map(symbol)),
                    },
                    _ => {}
                }
            }
        }
        for id in taken.into_iter().filter_map(|name| ids.get(name)) {
            nodes[*id].is_address_taken = true;
        }
        for callee in nodes.iter().flat_map(|node| node.callees.clone()).collect::<Vec<_>>() {
            nodes[callee].is_extended = !nodes[callee].is_address_taken && !functions[callee].is_kernel;
        }
        let (kernels, others): (Vec<_>, Vec<_>) = (0..nodes.len()).partition(|&id| functions[id].is_kernel);
        let pointed_to = others.into_iter().filter(|&id| nodes[id].is_address_taken).collect();
        let mut graph = Self { nodes, pointed_to, kernels, ids };
        graph.number_call_paths();
        graph
    }

    pub fn id(&self, name: &Name) -> Option<FunctionId> {
        self.ids.get(name).copied()
    }

    /// Callers before their callees, except around a cycle.
    pub fn top_down(&self) -> Vec<FunctionId> {
        let all = 0..self.nodes.len();
        let entries = all.clone().filter(|&id| !self.nodes[id].is_extended);
        reverse_postorder(self.nodes.len(), entries.chain(all), |id| &self.nodes[id].callees)
    }

    fn number_call_paths(&mut self) {
        let mut counts = vec![1u64; self.nodes.len()];
        let mut is_done = vec![false; self.nodes.len()];
        for caller in self.top_down() {
            is_done[caller] = true;
            let call_path = |&callee: &FunctionId| match counts[callee].checked_add(counts[caller]) {
                _ if callee == caller => CallPath::Same,
                Some(count) if self.nodes[callee].is_extended && !is_done[callee] => {
                    CallPath::Longer(std::mem::replace(&mut counts[callee], count))
                }
                _ => CallPath::Lost,
            };
            self.nodes[caller].call_paths = self.nodes[caller].callees.iter().map(call_path).collect();
        }
    }

    /// For each function, whether it or any that it calls by name is one that `is_wanted`.
    pub fn reaches(&self, is_wanted: impl Fn(FunctionId) -> bool) -> Vec<bool> {
        let mut callers = vec![Vec::new(); self.nodes.len()];
        for (caller, node) in self.nodes.iter().enumerate() {
            node.callees.iter().for_each(|&callee| callers[callee].push(caller));
        }
        let mut reaches = vec![false; self.nodes.len()];
        for id in reverse_postorder(reaches.len(), (0..reaches.len()).filter(|&id| is_wanted(id)), |id| &callers[id]) {
            reaches[id] = true;
        }
        reaches
    }

    /// For each function, whether it is one of `roots` or one that they call by name, however indirectly.
    pub fn below(&self, roots: impl IntoIterator<Item = FunctionId>) -> Vec<bool> {
        let mut is_below = vec![false; self.nodes.len()];
        for id in reverse_postorder(self.nodes.len(), roots, |id| &self.nodes[id].callees) {
            is_below[id] = true;
        }
        is_below
    }

    /// For each function, whether it can run in a kernel in which any function `is_wanted`.
    pub fn beside(&self, is_wanted: impl Fn(FunctionId) -> bool) -> Vec<bool> {
        let asks: Vec<bool> = (0..self.nodes.len()).map(is_wanted).collect();
        let mut beside = asks.clone();
        for &kernel in if asks.contains(&true) { &self.kernels[..] } else { &[] } {
            let reachable = self.reachable(kernel);
            if reachable.iter().any(|&id| asks[id]) {
                reachable.into_iter().for_each(|id| beside[id] = true);
            }
        }
        beside
    }

    /// For each function, whether it may be on the stack more than once.
    pub fn may_recur(&self) -> Vec<bool> {
        let mut places = vec![0; self.nodes.len()];
        self.top_down().into_iter().enumerate().for_each(|(place, id)| places[id] = place);
        let places = &places;
        let goes_back =
            |id: FunctionId| self.nodes[id].callees.iter().filter(move |&&callee| places[callee] <= places[id]);
        let heads = (0..self.nodes.len()).flat_map(goes_back).chain(&self.pointed_to).copied();
        let leads_back = self.reaches(|id| self.nodes[id].calls_indirectly || goes_back(id).next().is_some());
        self.below(heads).into_iter().zip(leads_back).map(|(is_below, leads_back)| is_below && leads_back).collect()
    }

    /// The functions that can run under `kernel`, itself included.
    pub fn reachable(&self, kernel: FunctionId) -> Vec<FunctionId> {
        let mut found = indexmap::IndexSet::<_, rustc_hash::FxBuildHasher>::from_iter([kernel]);
        let (mut next, mut pointed_to) = (0, &self.pointed_to[..]);
        while let Some(&id) = found.get_index(next) {
            found.extend(&self.nodes[id].callees);
            if self.nodes[id].calls_indirectly {
                found.extend(std::mem::take(&mut pointed_to));
            }
            next += 1;
        }
        found.into_iter().collect()
    }
}

fn symbol(operand: &Operand) -> Option<&Name> {
    if let Operand::Symbol(name, _) = operand { Some(name) } else { None }
}
