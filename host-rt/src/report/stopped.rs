//! The text for a kernel that stopped with no report: at a fault that no check caught, a deadlock or a timeout.

use ptxsan_driver::{CUresult, DeviceFault, StoppedKernel, ThreadLocation};

use super::SourceLines;
use crate::finding::{counted, first_user_frame, short_place};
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
        Some(DeviceFault { cause, kernel: None, .. }) => return vec![format!("{uncaught}: {cause}")],
        Some(DeviceFault { cause, kernel: Some(kernel), .. }) => (cause, kernel),
    };
    let mut sources = Places::new(kernel, original);
    let mut lines = if kernel.threads.is_empty() {
        vec![format!("{uncaught}: {cause}, at {}; {}", sources.place(&kernel.at_fault), thread_name(&kernel.at_fault))]
    } else {
        let headline = format!("{} was stopped: {cause}", Name::of_variant(&kernel.symbol).signature);
        [headline].into_iter().chain(describe_threads(kernel, &mut sources).map(|line| format!("  {line}"))).collect()
    };
    let help = "  PTX lines are those that --dump-ptx writes, or else the program's own; compile with -lineinfo for source lines";
    lines.extend(sources.has_shown_checked_ptx.then(|| help.into()));
    lines
}

/// The frames of a deadlock's threads, and where they all wait.
pub(crate) fn describe_deadlock(
    kernel: &StoppedKernel,
    original: &dyn Fn(u32) -> Option<u32>,
) -> (SourceLines, Vec<String>) {
    let mut places = Places::new(kernel, original);
    let lines = describe_threads(kernel, &mut places).collect();
    (places.lines, lines)
}

fn thread_name(thread: &ThreadLocation) -> String {
    crate::finding::thread_name(thread.block, thread.thread)
}

/// One line for each place in the source.
fn describe_threads(kernel: &StoppedKernel, sources: &mut Places) -> impl Iterator<Item = String> {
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
        format!("{} {place}; the first is {}", counted(threads, "thread"), thread_name(first))
    });
    lines.chain(elsewhere.map(|threads| format!("{} elsewhere", counted(threads, "thread"))))
}

/// Where a kernel's threads are.
struct Places {
    lines: SourceLines,
    has_shown_checked_ptx: bool,
}

impl Places {
    fn new(kernel: &StoppedKernel, original: &dyn Fn(u32) -> Option<u32>) -> Self {
        let (threads, mut lines) = (kernel.threads.iter().map(|group| &group.first), SourceLines::default());
        let wanted = threads.chain([&kernel.at_fault]).flat_map(|thread| thread.lines.iter().copied());
        lines.add(|| &kernel.ptx, wanted.collect(), original);
        Self { lines, has_shown_checked_ptx: false }
    }

    /// The innermost place in the user's own code, and its callers.
    fn place(&mut self, thread: &ThreadLocation) -> String {
        let stack = self.lines.frames(&thread.lines);
        let Some((own, callers)) = stack[first_user_frame(&stack)..].split_first() else {
            return "an unknown place".into();
        };
        let shown = [own].into_iter().chain(callers.iter().filter(|frame| !frame.is_toolchain()).take(CALLERS_SHOWN));
        self.has_shown_checked_ptx |= !self.lines.is_original && shown.clone().any(|frame| frame.ptx_line.is_some());
        shown.map(short_place).collect::<Vec<_>>().join(", called from ")
    }
}
