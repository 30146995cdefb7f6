//! Findings with two sides: data races, misused barriers and uses of uninitialized values.

use serde::{Deserialize, Serialize};

use super::text::{counted, short_place, thread_name};
use super::{Access, Frame, Identity, Report, Subject, first_user_frame};
use crate::names::Name;

/// The earlier access of a race, the barrier that another conflicts with, or the load of an uninitialized value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Other {
    /// What it did.
    pub access: Access,
    /// The size of the access in bytes.
    pub size: u64,
    /// The demangled kernel; `None` for a copy or a fill.
    pub kernel: Option<String>,
    /// The block of its thread.
    pub block: Option<[u32; 3]>,
    /// That thread within its block.
    pub thread: Option<[u32; 3]>,
    /// Where it happened, innermost first: device frames for a kernel, host frames for a copy or a fill.
    pub frames: Vec<Frame>,
    /// The host stack that launched the kernel.
    #[serde(default)]
    pub launched: Vec<Frame>,
    #[serde(skip)]
    pub(crate) kernel_name: Option<Name>,
}

impl Other {
    /// A side that is no kernel's.
    pub(crate) fn on_host(access: Access, size: u64, frames: Vec<Frame>) -> Self {
        Self { access, size, kernel: None, block: None, thread: None, frames, launched: Vec::new(), kernel_name: None }
    }

    /// The innermost frame in the user's own code.
    pub fn location(&self) -> Option<&Frame> {
        self.frames.get(first_user_frame(&self.frames))
    }
}

pub(super) fn race_headline(Report { space, size, other, address, .. }: &Report) -> String {
    let sizes = [*size].into_iter().chain(other.as_ref().map(|other| other.size));
    match sizes.filter(|&size| size > 0).min() {
        Some(size) => format!("data race on {} of {space} memory", counted(size, "byte")),
        None if *address == 0 => "data race on registers".into(),
        None => format!("data race on {space} memory"),
    }
}

pub(super) fn barrier_headline(_: &Report) -> String {
    "misuse of a barrier or a member mask".into()
}

/// One side's place, and what happened there.
pub(super) struct Side<'a> {
    pub frame: Option<&'a Frame>,
    pub label: String,
}

impl Report {
    /// Makes `own` the report's first side.
    pub(crate) fn with_side(self, own: Other) -> Self {
        let Other { access, size, kernel, block, thread, frames, launched, kernel_name } = own;
        Self { access, size, kernel, block, thread, frames, launched, kernel_name, ..self }
    }

    pub(super) fn has_sides(&self) -> bool {
        matches!(self.kind.subject(), Subject::Race | Subject::Barrier | Subject::Value)
    }

    /// Its own side, and then the other if it has one.
    pub(super) fn sides(&self) -> Vec<Side<'_>> {
        if self.kind.subject() == Subject::Value {
            return self.sides_of_value();
        }
        let is_race = self.kind.subject() == Subject::Race && self.address != 0;
        let label = |access, size, who: Option<([u32; 3], [u32; 3])>, when: &str| {
            let by = match who {
                Some((block, thread)) => thread_name(block, thread),
                None if size == 0 => "the host".into(),
                None => format!("a copy or fill of {}", counted(size, "byte")),
            };
            match access {
                _ if !is_race => format!("reached by {by}"),
                Access::Read => format!("read{when} by {by}"),
                Access::Write => format!("written{when} by {by}"),
                Access::Atomic => format!("updated atomically{when} by {by}"),
                Access::None if who.is_some() => format!("its block ends with the exit of {by}"),
                Access::None => format!("touched by {by}"),
            }
        };
        let own =
            Side { frame: self.location(), label: label(self.access, self.size, self.block.zip(self.thread), "") };
        let other = self.other.iter().map(|it| {
            // A copy that the host overtakes has yet to run.
            let when = if self.kernel.is_none() && self.size == 0 { "" } else { " earlier" };
            Side { frame: it.location(), label: label(it.access, it.size, it.block.zip(it.thread), when) }
        });
        [own].into_iter().chain(other).collect()
    }

    /// The sides as sentences, for where their source lines are not shown.
    pub(super) fn describe_sides(&self) -> Vec<String> {
        let sentence = |(index, Side { frame, label }): (usize, Side)| match frame.filter(|_| index > 0) {
            Some(frame) => format!("{label}, at {}", short_place(frame)),
            None => label,
        };
        self.sides().into_iter().enumerate().map(sentence).collect()
    }

    /// One bug has one pair of source lines, whichever of them comes first, in any kernel. With no source lines, the
    /// copies of an unrolled access cannot be told from other accesses, so a bug is known by its functions and its
    /// object.
    pub(super) fn identity_of_sides(&self) -> Identity {
        let is_barrier = self.kind.subject() == Subject::Barrier;
        let side = |kernel: &Option<String>, frame: Option<&Frame>| {
            let place = frame.map(|it| match it.line {
                Some(_) => (it.file.clone(), it.line, None),
                None => (it.function.clone(), None, it.ptx_line.filter(|_| is_barrier)),
            });
            let is_users_line = frame.is_some_and(|it| it.line.is_some() && !it.is_toolchain());
            (place.unwrap_or_default(), kernel.clone().filter(|_| !is_users_line))
        };
        let own = side(&self.kernel, self.location());
        let mut sides = [self.other.as_ref().map_or(own.clone(), |it| side(&it.kernel, it.location())), own];
        sides.sort();
        let [(first, kernel), (second, other_kernel)] = sides;
        let object = self.object.as_ref().filter(|_| first.1.is_none() || second.1.is_none());
        let object = object.map(|it| it.name.clone().unwrap_or_else(|| it.size.to_string()));
        Identity {
            kernel,
            places: vec![first, second],
            what: (Access::None, self.kind, self.space, (None, 0)),
            frames: Vec::new(),
            failure: Some((other_kernel.unwrap_or_default(), object.unwrap_or_default())),
            detail: 0,
        }
    }
}
