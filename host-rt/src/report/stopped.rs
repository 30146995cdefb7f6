//! The text for a kernel that stopped with no report: at a fault that no check caught, a deadlock or a timeout.

use ptxsan_driver::{CUresult, DeviceFault, StoppedKernel, ThreadLocation};
use rustc_hash::FxHashMap;

use crate::finding::{Frame, counted, first_user_frame, short_place};
use crate::names::Name;

/// Places that are listed; the rest are counted.
const PLACES_SHOWN: usize = 12;
/// Callers that are named for each.
const CALLERS_SHOWN: usize = 3;

/// `fault` is what the CPU device knows. `original` knows the user's line for a line of the PTX that the device ran.
pub(crate) fn describe_fault(
    code: CUresult,
    fault: Option<&DeviceFault>,
    original: &dyn Fn(u32) -> Option<u32>,
) -> Vec<String> {
    let uncaught = format!("a kernel stopped with {code}, which no check caught");
    let (cause, kernel) = match fault {
        None => return vec![uncaught],
        Some(DeviceFault { cause, kernel: None }) => return vec![format!("{uncaught}: {cause}")],
        Some(DeviceFault { cause, kernel: Some(kernel) }) => (cause, kernel),
    };
    let mut sources = SourceLines::new(kernel, original);
    let mut lines = if kernel.threads.is_empty() {
        vec![format!("{uncaught}: {cause}, at {}; {}", sources.place(&kernel.at_fault), thread_name(&kernel.at_fault))]
    } else {
        let headline = format!("{} was stopped: {cause}", Name::of_variant(&kernel.symbol).signature);
        [headline].into_iter().chain(describe_threads(kernel, &mut sources)).collect()
    };
    let help = "  PTX lines are those that --dump-ptx writes; compile with -lineinfo for source lines";
    lines.extend(sources.has_shown_checked_ptx.then(|| help.into()));
    lines
}

fn thread_name(&ThreadLocation { block: [x, y, z], thread: [i, j, k], .. }: &ThreadLocation) -> String {
    format!("block ({x},{y},{z}), thread ({i},{j},{k})")
}

/// One line for each place in the source.
fn describe_threads(kernel: &StoppedKernel, sources: &mut SourceLines) -> impl Iterator<Item = String> {
    let mut places = Vec::<(String, u64, &ThreadLocation)>::new();
    for group in &kernel.threads {
        let place = format!("{} at {}", group.activity, sources.place(&group.first));
        match places.iter_mut().find(|known| known.0 == place) {
            Some(known) => known.1 += group.count,
            None => places.push((place, group.count, &group.first)),
        }
    }
    let rest = places.split_off(places.len().min(PLACES_SHOWN));
    let elsewhere = Some(rest.iter().map(|place| place.1).sum()).filter(|&threads| threads > 0);
    let lines = places.into_iter().map(|(place, threads, first)| {
        format!("  {} {place}; the first is {}", counted(threads, "thread"), thread_name(first))
    });
    lines.chain(elsewhere.map(|threads| format!("  {} elsewhere", counted(threads, "thread"))))
}

/// The frames of the PTX lines at which a kernel's threads are.
struct SourceLines {
    frames: FxHashMap<u32, Vec<Frame>>,
    /// Whether the PTX lines of the frames are the user's own.
    is_original: bool,
    has_shown_checked_ptx: bool,
}

impl SourceLines {
    fn new(kernel: &StoppedKernel, original: &dyn Fn(u32) -> Option<u32>) -> Self {
        let threads = kernel.threads.iter().map(|group| &group.first).chain([&kernel.at_fault]);
        let mut frames = FxHashMap::<u32, Vec<Frame>>::default();
        ptxsan_instrument::locate(
            &kernel.ptx,
            threads.flat_map(|thread| thread.lines.iter().copied()),
            |line, found| {
                let unvaried = |frame: &ptxsan_instrument::Frame| {
                    let function = &Name::of_variant(frame.function).symbol;
                    Frame::of_device(&ptxsan_instrument::Frame { function, ..*frame })
                };
                frames.insert(line, found.iter().map(unvaried).collect());
            },
        );
        let is_original = frames.keys().any(|&line| original(line).is_some());
        for frame in frames.values_mut().flatten() {
            frame.ptx_line = frame.ptx_line.map(|line| original(line).unwrap_or(line));
        }
        Self { frames, is_original, has_shown_checked_ptx: false }
    }

    /// The innermost place in the user's own code, and its callers.
    fn place(&mut self, thread: &ThreadLocation) -> String {
        let stack = thread.lines.iter().filter_map(|line| self.frames.get(line)).flatten();
        let is_ours = |frame: &&Frame| {
            frame.function.as_ref().is_some_and(|name| name.contains("ptxsan") || name.starts_with("__asan_"))
        };
        let stack: Vec<Frame> = stack.skip_while(|frame| frame.file.is_none() && is_ours(frame)).cloned().collect();
        let Some((own, callers)) = stack[first_user_frame(&stack)..].split_first() else {
            return "an unknown place".into();
        };
        let shown = [own].into_iter().chain(callers.iter().filter(|frame| !frame.is_toolchain()).take(CALLERS_SHOWN));
        self.has_shown_checked_ptx |= !self.is_original && shown.clone().any(|frame| frame.ptx_line.is_some());
        shown.map(short_place).collect::<Vec<_>>().join(", called from ")
    }
}
