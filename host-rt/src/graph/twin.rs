//! Gives the kernel nodes of an executable graph their faster entries.
//!
//! The program's graph keeps its functions, so it reads back as it was built, and may be changed or destroyed. A
//! clone of ours, the *twin*, is kept equal to the executable graph. Bounds are right for one replay only. So before
//! each, every node's entry and bounds are chosen anew; and if any differs from the last, it is set in the twin, and
//! the executable graph is updated from that. A graph that can have no twin gets [the own entries](super::own_entries).

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use ptxsan_driver::{
    CUDA_KERNEL_NODE_PARAMS_v1, CUfunction, CUfunction_attribute, CUgraph, CUgraphExec, CUgraphNode,
    CUlaunchAttributeID, Driver,
};
use ptxsan_instrument::Shape;

use super::read::{attribute, nodes_of};
use super::{Graph, GraphReader, Node, Parameters, Work};
use crate::error::{DriverCall, Result};
use crate::module::{Arguments, Kernel};

/// `CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH`. The host does not see such a graph's replays.
const DEVICE_LAUNCH: u64 = 4;

pub(super) struct Twin {
    driver: Arc<Driver>,
    graph: CUgraph,
    executable: CUgraphExec,
    /// In the order of the graph's nodes.
    nodes: Vec<CUgraphNode>,
    /// Whether it has ever updated the executable graph.
    is_applied: bool,
}

impl Drop for Twin {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        let _ = unsafe { self.driver.cuGraphDestroy(self.graph) };
    }
}

/// What a kernel node launches.
pub(super) struct NodeLaunch {
    /// The own entry, or the [plain](Kernel::is_plain) function.
    given: CUfunction,
    shape: Shape,
    arguments: Vec<Box<[u8]>>,
    /// What the executable graph has in place of `given`.
    faster: Option<Faster>,
}

/// An entry, and its added parameter if it has one.
#[derive(PartialEq)]
pub(crate) struct Faster {
    pub function: CUfunction,
    pub bounds: Vec<u64>,
    pub is_proved: bool,
}

impl NodeLaunch {
    pub fn new(kernel: &Kernel, given: CUfunction, shape: Shape, arguments: Arguments) -> Self {
        let copy = |(index, param): (usize, &ptxsan_instrument::Param)| {
            let mut bytes = vec![0; param.size as usize];
            arguments.read(index, 0, &mut bytes);
            bytes.into()
        };
        Self { given, shape, arguments: kernel.params().iter().enumerate().map(copy).collect(), faster: None }
    }

    fn function(&self) -> CUfunction {
        self.faster.as_ref().map_or(self.given, |faster| faster.function)
    }

    fn pointers(&self) -> Vec<*mut c_void> {
        self.arguments.iter().map(|bytes| bytes.as_ptr().cast_mut().cast()).collect()
    }
}

impl GraphReader<'_> {
    /// [`GraphReader::read`], for a graph that an executable one is about to be made or updated from. Then call
    /// [`Graph::bind`].
    pub fn read_with_twin(&self, graph: CUgraph) -> Result<Graph> {
        let mut read = self.read(graph)?;
        read.twin = Twin::new(&self.runtime.driver, graph, &read.nodes);
        Ok(read)
    }
}

impl Twin {
    fn new(driver: &Arc<Driver>, original: CUgraph, nodes: &[Node]) -> Option<Self> {
        // Other kinds of node can be changed by calls that have no hook, or free memory within a replay.
        let is_followed = |node: &Node| match node.work {
            // The driver neither updates such a node's graph, nor instantiates it twice.
            Work::Kernel(..) => {
                attribute(driver, node.handle, CUlaunchAttributeID::DEVICE_UPDATABLE_KERNEL_NODE)[0] as u32 == 0
            }
            ref other => matches!(other, Work::Nothing | Work::Transfer(_)),
        };
        if !nodes.iter().all(is_followed) || !nodes.iter().any(|node| matches!(node.work, Work::Kernel(..))) {
            return None;
        }
        let (mut graph, executable) = (CUgraph::NULL, CUgraphExec::NULL);
        // SAFETY: the driver has just listed the graph's nodes, and the results are valid for a write.
        unsafe {
            // It refuses a graph with conditional or memory nodes.
            driver.cuGraphClone(&mut graph, original).ok().ok()?;
            let mut twin = Self { driver: driver.clone(), graph, executable, nodes: Vec::new(), is_applied: false };
            for node in nodes {
                driver.cuGraphNodeFindInClone(twin.nodes.push_mut(CUgraphNode::NULL), node.handle, graph).ok().ok()?;
            }
            // An update pairs nodes by their order.
            let order = nodes_of(driver, graph).ok()?;
            (order == twin.nodes).then_some(twin)
        }
    }

    /// Makes the change that the program has made to the executable graph's node with this index.
    ///
    /// # Safety
    /// The driver has just accepted the parameters.
    pub unsafe fn follow(&self, index: usize, parameters: &Parameters) -> Result<()> {
        let (driver, node) = (&self.driver, self.nodes[index]);
        // SAFETY: as the caller promises, and the node is ours.
        unsafe {
            match parameters {
                Parameters::Kernel(kernel) => driver.cuGraphKernelNodeSetParams(node, kernel),
                Parameters::Copy(copy) => driver.cuGraphMemcpyNodeSetParams(node, copy),
                Parameters::Fill(fill) => driver.cuGraphMemsetNodeSetParams(node, fill),
                Parameters::Child(_) | Parameters::Other(_) => return Ok(()),
            }
        }
        .of("cuGraphNodeSetParams")
    }

    fn set(&self, index: usize, launch: &NodeLaunch) -> Result<()> {
        let (Shape { grid, block, shared }, mut pointers) = (launch.shape, launch.pointers());
        pointers.extend(launch.faster.iter().map(|faster| faster.bounds.as_ptr().cast_mut().cast::<c_void>()));
        let func = launch.function();
        let (kernel_params, extra) = (pointers.as_mut_ptr(), null_mut());
        let node = CUDA_KERNEL_NODE_PARAMS_v1 { func, grid, block, shared_mem_bytes: shared, kernel_params, extra };
        // SAFETY: there is an argument for each of the entry's parameters, which the driver copies.
        unsafe { self.follow(index, &Parameters::Kernel(node.into())) }
    }

    /// Gives the executable graph what the `launches` now have. Those with the `changed` indices differ from the twin's.
    fn update(&mut self, launches: &[(usize, &NodeLaunch)], changed: &[usize]) -> Result<()> {
        let needs = launches.iter().map(|(_, launch)| (launch.function(), launch.shape.shared));
        with_shared_memory(&self.driver.clone(), needs, || {
            let mut to_set = launches.iter().filter(|(index, _)| changed.binary_search(index).is_ok());
            to_set.try_for_each(|(index, launch)| self.set(*index, launch)).and_then(|()| self.apply())
        })
    }

    fn apply(&mut self) -> Result<()> {
        // SAFETY: the graph is ours, the program is launching the executable one, and the result is valid for a write.
        unsafe { self.driver.cuGraphExecUpdate(self.executable, self.graph, &mut Default::default()) }
            .of("cuGraphExecUpdate")
            .inspect(|()| self.is_applied = true)
    }
}

/// Runs `work` while each function may have as much dynamic shared memory as it `needs`. A node keeps that when the program
/// lowers the kernel's limit, but could not be set again.
pub(super) fn with_shared_memory<T>(
    driver: &Driver,
    needs: impl IntoIterator<Item = (CUfunction, u32)>,
    work: impl FnOnce() -> T,
) -> T {
    const LIMIT: CUfunction_attribute = CUfunction_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES;
    let mut lowered = Vec::new();
    for (function, needed) in needs.into_iter().filter(|&(_, needed)| needed > 0) {
        let (needed, mut limit) = (needed as i32, 0);
        // SAFETY: the function is loaded, and the result is valid for a write.
        unsafe {
            if driver.cuFuncGetAttribute(&mut limit, LIMIT, function).ok().is_ok() && limit < needed {
                lowered.extend(driver.cuFuncSetAttribute(function, LIMIT, needed).ok().map(|()| (function, limit)));
            }
        }
    }
    let result = work();
    for (function, limit) in lowered.into_iter().rev() {
        // SAFETY: the function is loaded.
        let _ = unsafe { driver.cuFuncSetAttribute(function, LIMIT, limit) };
    }
    result
}

impl Graph {
    /// Names the executable graph that the driver has just made or updated from it.
    pub fn bind(&mut self, executable: CUgraphExec) {
        self.twin = self.twin.take().and_then(|mut twin| {
            let mut flags = 0;
            // SAFETY: the driver checks the handle, and the result is valid for a write.
            unsafe { twin.driver.cuGraphExecGetFlags(executable, &mut flags) }.ok().ok()?;
            twin.executable = executable;
            (flags & DEVICE_LAUNCH == 0).then_some(twin)
        });
    }

    /// Whether its nodes' entries can be chosen before each replay.
    pub fn has_twin(&self) -> bool {
        self.twin.is_some()
    }

    /// The first of its own nodes' kernels that was given its [plain](Kernel::is_plain) function.
    pub fn first_plain_kernel(&self) -> Option<Arc<Kernel>> {
        self.nodes.iter().find_map(|node| match &node.work {
            Work::Kernel(kernel, .., launch) if kernel.is_plain(launch.given) => Some(kernel.clone()),
            _ => None,
        })
    }

    /// Whether the executable graph has bounds in it, which go stale unless they are chosen anew for each replay.
    pub fn holds_bounds(&self) -> bool {
        self.twin.as_ref().is_some_and(|twin| twin.is_applied)
    }

    /// Gives each kernel node the entry that `choose` gives, or else its `own`, for the next replay. Returns whether all
    /// are proved.
    ///
    /// After an error, the nodes may be left with the bounds of an earlier replay.
    pub(crate) fn choose_entries(
        &mut self,
        choose: impl Fn(&Kernel, Shape, bool, Arguments) -> Option<Faster>,
        own: impl Fn(&Kernel) -> CUfunction,
    ) -> Result<bool> {
        let Some(twin) = &mut self.twin else { return Ok(false) };
        let (mut changed, mut are_proved) = (Vec::new(), true);
        for (index, node) in self.nodes.iter_mut().enumerate().filter(|(_, node)| node.is_enabled) {
            let Work::Kernel(kernel, .., launch) = &mut node.work else { continue };
            let mut pointers = launch.pointers();
            // SAFETY: there is a pointer to a copy of each argument.
            let arguments = unsafe { Arguments::new(kernel, pointers.as_mut_ptr()) };
            let own = || Faster { function: own(kernel), bounds: Vec::new(), is_proved: false };
            let faster = choose(kernel, launch.shape, node.residency.is_needed(kernel), arguments)
                .or_else(|| kernel.is_plain(launch.given).then(own));
            are_proved &= faster.as_ref().is_some_and(|faster| faster.is_proved);
            if faster != launch.faster {
                launch.faster = faster;
                changed.push(index);
            }
        }
        if changed.is_empty() {
            return Ok(are_proved);
        }
        let launches = self.nodes.iter().enumerate().filter_map(|(index, node)| match &node.work {
            Work::Kernel(.., launch) => Some((index, launch as &NodeLaunch)),
            _ => None,
        });
        match twin.update(&Vec::from_iter(launches), &changed) {
            Ok(()) => Ok(are_proved),
            // The driver updates no graph whose nodes kernels can change. Such a one needs the own entries.
            Err(error) => self.twin.take().filter(|twin| twin.is_applied).map_or(Ok(false), |_| Err(error)),
        }
    }
}
