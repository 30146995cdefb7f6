//! Runs one launch: hands its blocks, in order, to host threads.
//!
//! A thread runs one block at a time until that block seems to wait for another. Then it takes on one more and runs
//! them in turn, so blocks that a GPU would hold at once make progress together, on any number of cores.

use std::num::NonZero;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use super::block::{Block, Workspace};
use super::context::GridState;
use super::memory::{Bytes, LOCAL_END, PARAM_END, STACK_HEADROOM};
use super::program::Program;
use super::reach::Needs;
use super::registers::{LANES, Row};
use super::warp::Failure;
use super::{Environment, Fault, FaultKind, GRID_WORKSPACE_SIZE, Launch, MULTIPROCESSORS};

/// A launch that ends sooner never pays for starting a thread.
const SOLO_TIME: Duration = Duration::from_micros(200);

/// What one multiprocessor holds at once.
const RESIDENT_BLOCKS: usize = 32;
const RESIDENT_WARPS: usize = 64;

/// A read beyond the last parameter works on a GPU, where parameters lie in a constant bank.
const PARAMETER_BANK: usize = 4096;

static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get));
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static LAUNCHES: AtomicU64 = AtomicU64::new(1);

struct Run<'a> {
    grid: GridState<'a>,
    blocks: u64,
    next_block: AtomicU64,
    executed: AtomicU64,
    fault: OnceLock<Fault>,
}

pub fn launch(
    program: &Program,
    kernel: usize,
    needs: &Needs,
    launch: &Launch<'_>,
    environment: &dyn Environment,
) -> Result<u64, Box<Fault>> {
    let mut parameters = Bytes::zeroed(launch.parameters.len().max(needs.parameter_size as usize).max(PARAMETER_BANK));
    parameters.bytes_mut()[..launch.parameters.len()].copy_from_slice(launch.parameters);
    let stack_size = if needs.uses_stack {
        needs.stack.saturating_add(launch.stack_size).saturating_add(STACK_HEADROOM).min(LOCAL_END - PARAM_END)
    } else {
        0
    };
    let run = Run {
        grid: GridState {
            program,
            kernel,
            needs,
            launch: *launch,
            environment,
            memory: environment.memory(),
            parameters,
            thread_ids: thread_ids(launch.block),
            stack_size: stack_size.next_multiple_of(64),
            id: LAUNCHES.fetch_add(1, Relaxed),
            epoch: *EPOCH,
        },
        blocks: launch.grid.iter().fold(1, |blocks, &extent| u64::from(extent).saturating_mul(blocks)),
        next_block: AtomicU64::new(0),
        executed: AtomicU64::new(0),
        fault: OnceLock::new(),
    };
    if let Some(address) = launch.grid_workspace {
        // Cooperative groups expect the workspace's size, then a counter at zero.
        if environment.memory().write(address, &u128::from(GRID_WORKSPACE_SIZE).to_le_bytes()).is_none() {
            run.fail_launch(FaultKind::IllegalAddress(address));
        }
    }
    thread::scope(|scope| {
        let mut started = Some(Instant::now());
        run.work(&mut || {
            if started.take_if(|started| started.elapsed() > SOLO_TIME).is_some() {
                for _ in (1..*CORES).take(run.blocks.saturating_sub(run.next_block.load(Relaxed)) as usize) {
                    // Where no thread can be had, those that run do its share.
                    let _ =
                        thread::Builder::new().name("ptxsan-cpu".into()).spawn_scoped(scope, || run.work(&mut || {}));
                }
            }
        });
    });
    let executed = run.executed.into_inner();
    run.fault.into_inner().map_or(Ok(executed), |fault| Err(Box::new(Fault { executed, ..fault })))
}

fn thread_ids([x, y, z]: [u32; 3]) -> Vec<[Row; 3]> {
    let mut warps = vec![[Row::ZERO; 3]; ((x * y * z) as usize).div_ceil(LANES)];
    let ids = (0..z).flat_map(|k| (0..y).flat_map(move |j| (0..x).map(move |i| [i, j, k])));
    for (thread, id) in ids.enumerate() {
        for (row, id) in warps[thread / LANES].iter_mut().zip(id) {
            row.0[thread % LANES] = id;
        }
    }
    warps
}

impl Run<'_> {
    /// One thread's share. It calls `between` whenever a block ends or yields.
    fn work(&self, between: &mut dyn FnMut()) {
        let grid = &self.grid;
        let capacity = match grid.launch.grid_workspace {
            Some(_) => usize::MAX,
            None => MULTIPROCESSORS as usize * RESIDENT_BLOCKS.min(RESIDENT_WARPS / grid.thread_ids.len().max(1)),
        };
        let mut workspace = Workspace::new();
        let (mut resident, mut idle) = (Vec::new(), Vec::new());
        let mut turn = 0;
        let mut stalled = true;
        while self.fault.get().is_none() {
            if grid.environment.cancelled() {
                self.fail_launch(FaultKind::Cancelled);
                break;
            }
            if turn == resident.len() {
                if (stalled && resident.len() < capacity) || resident.is_empty() {
                    let index = self.next_block.fetch_add(1, Relaxed);
                    if index < self.blocks {
                        let mut block = idle.pop().unwrap_or_else(|| Box::new(Block::new(grid)));
                        block.start(grid, index);
                        resident.push(block);
                    } else if resident.is_empty() {
                        break;
                    } else {
                        thread::yield_now();
                    }
                }
                (turn, stalled) = (0, true);
            }
            workspace.mappings.refresh(grid.memory);
            match resident[turn].run(grid, &mut workspace) {
                Ok(true) => {
                    idle.push(resident.remove(turn));
                    stalled = false;
                }
                Ok(false) => turn += 1,
                Err(failure) => self.fail(*failure, resident[turn].state.id),
            }
            between();
        }
        self.executed.fetch_add(workspace.executed, Relaxed);
    }

    fn fail_launch(&self, kind: FaultKind) {
        let function = self.grid.kernel;
        self.fail(
            Failure { kind, function, line: self.grid.program.function(function).line.0, warp: 0, lane: 0 },
            [0; 3],
        );
    }

    /// The first fault is the launch's.
    fn fail(&self, Failure { kind, function, line, warp, lane }: Failure, block: [u32; 3]) {
        self.fault.get_or_init(|| Fault {
            kind,
            function: self.grid.program.function(function).name.to_string(),
            line,
            block,
            thread: self.grid.thread_ids.get(warp).map_or([0; 3], |ids| ids.map(|row| row.0[lane])),
            executed: 0,
        });
    }
}
