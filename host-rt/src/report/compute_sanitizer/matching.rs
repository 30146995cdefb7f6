//! Whether a record hides a finding.
//!
//! compute-sanitizer's rules are in its manual, under "Error suppression": the kinds are equal, what a record leaves
//! out matches anything, and its stacks are the start of the error's. Its stacks differ from ours, which lack the frames
//! of the driver, of the runtime and of a thread's start, and have those of inlined calls.
//!
//! A record that ptxsan wrote stands for all hits at its place, so its thread and its size are not compared.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::describe::{from_users_line, is_on_device};
use super::headline::{direction, space};
use super::pattern::Pattern;
use super::record::{Backtrace, Index, Place, RaceSide, Record, Who};
use crate::finding::{Access, Frame, Kind, Other, Report, Space};
use crate::names::Name;

/// Whether a field is absent, or else `holds`.
fn if_given<T>(field: &Option<T>, holds: impl FnOnce(&T) -> bool) -> bool {
    field.as_ref().is_none_or(holds)
}

fn frames_of(backtrace: &Option<Backtrace>) -> &[Place] {
    backtrace.as_ref().map_or(&[], |backtrace| &backtrace.frame)
}

impl Index {
    fn matches(&self, index: Option<[u32; 3]>) -> bool {
        let wanted = [self.x, self.y, self.z];
        (0..3).all(|axis| if_given(&wanted[axis], |&wanted| index.is_some_and(|index| index[axis] == wanted)))
    }
}

impl Place {
    fn has_module(&self, frame: Option<&Frame>) -> bool {
        let library = frame.and_then(|frame| frame.library.as_deref()).unwrap_or_default();
        if_given(&self.module, |module| module.matches_path(library))
    }

    /// As a frame of a stack, whose line does not count. A kernel's frame has no module, so there the function decides.
    fn matches(&self, frame: &Frame) -> bool {
        let is_named = |func: &Pattern| frame.name.as_ref().map_or(func.matches(""), |name| func.matches_name(name));
        if_given(&self.func, |func| is_named(func) || frame.function.as_ref().is_some_and(|name| func.matches(name)))
            && if_given(&self.path, |path| path.matches_path(frame.file.as_deref().unwrap_or_default()))
            && (frame.library.is_none() && self.func.is_some() || self.has_module(Some(frame)))
    }

    /// As the place of the error itself.
    fn is_at(&self, frame: Option<&Frame>) -> bool {
        let frame = frame.cloned().unwrap_or_default();
        self.matches(&frame) && if_given(&self.line, |&line| frame.line == Some(line))
    }

    fn is_in(&self, library: &str) -> bool {
        self.module.as_ref().is_some_and(|module| module.text.contains(library))
    }

    /// Whether it may be a frame of the driver or the runtime, or the stub of `kernel`. A static runtime is in the module of
    /// its `caller`.
    fn may_be_above(&self, caller: Option<&Frame>, kernel: Option<&Name>) -> bool {
        static RUNTIME: LazyLock<Regex> = LazyLock::new(|| {
            let names = r"^(\.\*|\w+ )?(libcudart_static|(__wrapper)?__device_stub|(__)?cu(da)?[A-Z]|cuda\.|\.\*$)";
            Regex::new(names).expect("it is a regular expression")
        });
        let is_cudas = |func: &Pattern| RUNTIME.is_match(&func.text) || kernel.is_some_and(|it| func.matches_name(it));
        self.is_in("libcuda") || self.has_module(caller) && self.func.as_ref().map_or(self.path.is_none(), is_cudas)
    }

    /// Whether it may be a frame of the start of a process or thread.
    fn may_be_below(&self) -> bool {
        let is_start = |func: &Pattern| ["_start", "__libc_start_main"].iter().any(|name| func.matches(name));
        ["libc.so", "libc-", "libpthread", "libstdc++"].iter().any(|library| self.is_in(library))
            || self.func.as_ref().map_or(self.path.is_none() && self.module.is_none(), is_start)
    }
}

/// Whether `frames` start with `places`. An inlined call may be passed over.
fn starts_with(frames: &[Frame], places: &[Place]) -> bool {
    // Each index in `frames` up to which the places so far can reach.
    let mut reached = vec![0];
    for (index, place) in places.iter().enumerate() {
        if reached.contains(&frames.len()) && places[index..].iter().all(Place::may_be_below) {
            return true;
        }
        let candidates = |&start: &usize| {
            let inlined = frames[start..].iter().take_while(|frame| frame.is_inlined).count();
            start..frames.len().min(start + inlined + 1)
        };
        reached =
            reached.iter().flat_map(candidates).filter(|&at| place.matches(&frames[at])).map(|at| at + 1).collect();
        reached.sort_unstable();
        reached.dedup();
    }
    !reached.is_empty()
}

impl Record {
    /// Whether ptxsan wrote it.
    pub fn is_ptxsans(&self) -> bool {
        self.ptxsan_kind.is_some()
    }

    /// What the summary calls it. It has all that [`Record::may_hide`] looks at.
    pub fn label(&self, number: usize) -> String {
        let kind = self.ptxsan_kind.map_or(self.kind.trim(), |kind| kind.word());
        let source = self.what.source.as_ref().and_then(|source| source.r#where.as_ref());
        let outermost = frames_of(&self.host_stack).last();
        let mut label = format!("record {number}: {kind}");
        if let Some(Place { func, path, line, module }) = self.r#where.as_ref().or(source).or(outermost) {
            label.extend(func.as_ref().or(module.as_ref()).map(|name| format!(" in {}", name.text)));
            label.extend(path.as_ref().map(|path| format!(" at {}", path.text)));
            label.extend(line.map(|line| format!(":{line}")));
        }
        label
    }

    /// Whether it hides some faults of this kind at one of these frames of a kernel.
    pub fn may_hide(&self, kind: Kind, frames: &[Frame]) -> bool {
        self.ptxsan_kind == Some(kind) && if_given(&self.r#where, |place| frames.iter().any(|it| place.is_at(Some(it))))
    }

    pub fn hides(&self, report: &Report) -> bool {
        match (self.ptxsan_kind, self.kind.trim(), report.kind) {
            (Some(own), _, kind) if own != kind => false,
            (Some(_), _, Kind::DataRace) | (None, "Analysis", Kind::DataRace) => self.hides_race(report),
            (Some(_), _, Kind::ApiError) | (None, "Api", Kind::ApiError) => {
                if_given(&self.what.api, |api| api.matches(report.call.as_deref().unwrap_or_default()))
                    && if_given(&self.what.result, |&result| report.code == Some(result))
                    && self.is_on_host_at(&report.frames, report.kernel_name.as_ref())
            }
            (Some(_), ..) => {
                if_given(&self.what.direction, |direction| direction.trim() == report.access.to_string())
                    && match is_on_device(report) {
                        true => self.is_in_kernel_at(&report.frames, &report.launched, None),
                        false => self.is_on_host_at(&report.frames, None),
                    }
            }
            (None, kind, Kind::UninitializedRead) => {
                report.other.as_ref().is_some_and(|load| self.hides_load(kind, load))
            }
            _ => false,
        }
    }

    /// compute-sanitizer reports the load of an uninitialized value, or its copy, where we report its use.
    fn hides_load(&self, kind: &str, load: &Other) -> bool {
        let has_size = |size| if_given(size, |&size| size == load.size);
        let is_thread = |who: &Who| {
            if_given(&who.thread_idx, |it| it.matches(load.thread))
                && if_given(&who.block_idx, |it| it.matches(load.block))
        };
        match (kind, &load.kernel) {
            ("Initcheck", Some(_)) => {
                has_size(&self.what.size)
                    && if_given(&self.who, is_thread)
                    && self.is_in_kernel_at(&load.frames, &load.launched, load.kernel_name.as_ref())
            }
            ("InitcheckApiError", None) => has_size(&self.what.access_size) && self.is_on_host_at(&load.frames, None),
            _ => false,
        }
    }

    fn hides_race(&self, report: &Report) -> bool {
        let Some(other) = &report.other else { return false };
        let is = |side: &RaceSide, (access, frames): (Access, &[Frame])| {
            if_given(&side.direction, |wanted| wanted.trim() == direction(access))
                && if_given(&side.r#where, |place| place.is_at(self.compared(frames).first()))
        };
        let (own, other) = ((report.access, &report.frames[..]), (other.access, &other.frames[..]));
        let destinations = &self.what.destination;
        let is_pair = |(source, destination)| {
            if_given(&self.what.source, |side| is(side, source))
                && (destinations.is_empty() || destinations.iter().any(|side| is(side, destination)))
        };
        // compute-sanitizer finds races in shared memory alone, so its records name no space.
        let wanted = self.what.space.as_deref().map_or(space(Space::Shared), str::trim);
        wanted == space(report.space) && [(own, other), (other, own)].into_iter().any(is_pair)
    }

    /// The part of a stack that the record's writer would have described.
    fn compared<'a>(&self, frames: &'a [Frame]) -> &'a [Frame] {
        if self.is_ptxsans() { from_users_line(frames) } else { frames }
    }

    fn is_in_kernel_at(&self, frames: &[Frame], launched: &[Frame], kernel: Option<&Name>) -> bool {
        let frames = self.compared(frames);
        if_given(&self.r#where, |place| place.is_at(frames.first()))
            && starts_with(frames.get(1..).unwrap_or_default(), frames_of(&self.device_stack))
            && self.has_host_stack(launched, kernel)
    }

    fn is_on_host_at(&self, frames: &[Frame], kernel: Option<&Name>) -> bool {
        if_given(&self.r#where, |place| place.is_at(self.compared(frames).first()))
            && self.has_host_stack(frames, kernel)
    }

    fn has_host_stack(&self, frames: &[Frame], kernel: Option<&Name>) -> bool {
        let (frames, places) = (self.compared(frames), frames_of(&self.host_stack));
        let above = places.iter().take_while(|place| !self.is_ptxsans() && place.may_be_above(frames.first(), kernel));
        (0..=above.count()).any(|skipped| starts_with(frames, &places[skipped..]))
    }
}
