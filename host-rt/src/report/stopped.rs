//! Where a kernel's threads were when the CPU device stopped it, at a deadlock or a timeout.

use ptxsan_driver::StoppedThreads;
use rustc_hash::FxHashMap;

use crate::finding::{Frame, counted, first_user_frame, short_place};
use crate::names::Name;

/// Places that are listed; the rest are counted.
const PLACES_SHOWN: usize = 12;
/// Callers that are named for each.
const CALLERS_SHOWN: usize = 3;

/// One line for each place in the source. `original` knows the user's line for a line of `ptx`, which the device ran.
pub(crate) fn describe_stopped(
    ptx: &str,
    groups: &[StoppedThreads],
    original: impl Fn(u32) -> Option<u32>,
) -> Vec<String> {
    let mut frames = FxHashMap::<u32, Vec<Frame>>::default();
    ptxsan_instrument::locate(ptx, groups.iter().flat_map(|group| group.lines.iter().copied()), |line, found| {
        let unvaried = |frame: &ptxsan_instrument::Frame| {
            let function = &Name::of_variant(frame.function).symbol;
            Frame::of_device(&ptxsan_instrument::Frame { function, ..*frame })
        };
        frames.insert(line, found.iter().map(unvaried).collect());
    });
    let is_mapped = frames.keys().any(|&line| original(line).is_some());
    for frame in frames.values_mut().flatten() {
        frame.ptx_line = frame.ptx_line.map(|line| original(line).unwrap_or(line));
    }

    let mut is_dumped = false;
    let mut places = Vec::<(String, u64, &StoppedThreads)>::new();
    for group in groups {
        let stack = group.lines.iter().filter_map(|line| frames.get(line)).flatten();
        let is_ours = |frame: &&Frame| {
            frame.function.as_ref().is_some_and(|name| name.contains("ptxsan") || name.starts_with("__asan_"))
        };
        let stack: Vec<Frame> = stack.skip_while(|frame| frame.file.is_none() && is_ours(frame)).cloned().collect();
        let own = &stack[first_user_frame(&stack)..];
        let shown =
            own.iter().take(1).chain(own.iter().skip(1).filter(|frame| !frame.is_toolchain()).take(CALLERS_SHOWN));
        is_dumped |= !is_mapped && shown.clone().any(|frame| frame.ptx_line.is_some());
        let place =
            format!("{} at {}", group.activity, shown.map(short_place).collect::<Vec<_>>().join(", called from "));
        match places.iter_mut().find(|known| known.0 == place) {
            Some(known) => known.1 += group.threads,
            None => places.push((place, group.threads, group)),
        }
    }
    let rest = places.split_off(places.len().min(PLACES_SHOWN));
    let lines = places.into_iter().map(|(place, threads, first)| {
        let ([x, y, z], [i, j, k]) = (first.block, first.thread);
        format!("  {} {place}; the first is block ({x},{y},{z}), thread ({i},{j},{k})", counted(threads, "thread"))
    });
    let elsewhere = Some(rest.iter().map(|place| place.1).sum()).filter(|&threads| threads > 0);
    let help = "  PTX lines are those that --dump-ptx writes; compile with -lineinfo for source lines";
    lines
        .chain(elsewhere.map(|threads| format!("  {} elsewhere", counted(threads, "thread"))))
        .chain(is_dumped.then(|| help.into()))
        .collect()
}
