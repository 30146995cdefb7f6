//! A finding as a record.

use super::headline::{direction, headline, kernels_load, space};
use super::pattern::Pattern;
use super::record::{Backtrace, Index, Place, RaceSide, Record, What, Who};
use crate::finding::{Frame, Kind, Report, Subject, first_user_frame};

/// The frames from the user's own line outwards.
pub(super) fn from_users_line(frames: &[Frame]) -> &[Frame] {
    &frames[first_user_frame(frames)..]
}

/// Whether its frames are a kernel's, and not the host's.
pub(super) fn is_on_device(report: &Report) -> bool {
    report.kernel.is_some() && report.kind.subject() != Subject::Call
}

fn record_kind(report: &Report) -> &'static str {
    match (report.kind, report.kind.subject()) {
        (Kind::Leak, _) => "Leak",
        (Kind::UnusedMemory, _) => "UnusedMemory",
        (_, Subject::Value) if kernels_load(report).is_some() => "Initcheck",
        (_, Subject::Value) => "InitcheckApiError",
        (_, Subject::Call) => "Api",
        (_, Subject::Race) => "Analysis",
        (_, Subject::Barrier) => "Synccheck",
        (_, Subject::Kernel) => "Imprecise",
        _ if !is_on_device(report) => "HostCall",
        (_, Subject::Free) => "Syscall",
        _ => "Precise",
    }
}

fn place(frame: &Frame) -> Place {
    let text = |text: &Option<String>| text.as_deref().map(Pattern::literal);
    Place { func: text(&frame.function), path: text(&frame.file), line: frame.line, module: text(&frame.library) }
}

fn backtrace(saved_at: Option<&str>, frames: &[Frame]) -> Option<Backtrace> {
    let frame = frames.iter().map(place).collect();
    (!frames.is_empty()).then(|| Backtrace { save_location: saved_at.map(Into::into), frame })
}

fn index([x, y, z]: [u32; 3]) -> Option<Index> {
    Some(Index { x: Some(x), y: Some(y), z: Some(z) })
}

fn what(report: &Report) -> What {
    let subject = report.kind.subject();
    let mut what = What { text: Some(headline(report)), ..What::default() };
    if subject == Subject::Call {
        what.api = report.call.as_deref().map(Pattern::literal);
        what.error = report.error.as_deref().map(|error| Pattern::literal(error).text);
        what.result = report.code;
    } else if !matches!(subject, Subject::Kernel | Subject::Barrier) {
        what.space = Some(space(report.space).into());
        what.address = Some(format!("{:#x}", report.address));
        let is_copy = matches!(subject, Subject::Access | Subject::Value) && !is_on_device(report);
        *if is_copy { &mut what.access_size } else { &mut what.size } = Some(report.size).filter(|&size| size > 0);
    }
    if subject == Subject::Access {
        what.direction = Some(report.access.to_string());
    } else if let Some(other) = report.other.as_ref().filter(|_| subject == Subject::Race) {
        let side = |access, frame: Option<&Frame>| RaceSide {
            direction: Some(direction(access).into()),
            r#where: frame.map(place),
        };
        what.source = Some(side(other.access, other.location()));
        what.destination = vec![side(report.access, report.location())];
    }
    what
}

impl Record {
    pub fn of(report: &Report) -> Self {
        let frames = from_users_line(&report.frames);
        let (device_stack, host_stack) = if is_on_device(report) {
            let launched = from_users_line(&report.launched);
            (backtrace(None, frames.get(1..).unwrap_or_default()), backtrace(Some("kernel launch time"), launched))
        } else {
            (
                None,
                backtrace(
                    Some(if report.kind.subject() == Subject::Allocation { "allocation time" } else { "error" }),
                    frames,
                ),
            )
        };
        // Either side of a race may come first, so its record has only the pair of places.
        let is_race = report.kind.subject() == Subject::Race;
        let who = report.thread.zip(report.block);
        Self {
            kind: record_kind(report).into(),
            level: Some(if report.is_warning() { "Warning" } else { "Error" }.into()),
            ptxsan_kind: Some(report.kind),
            who: who.map(|(thread, block)| Who { thread_idx: index(thread), block_idx: index(block) }),
            what: what(report),
            r#where: frames.first().filter(|_| !is_race).map(place),
            device_stack: device_stack.filter(|_| !is_race),
            host_stack: host_stack.filter(|_| !is_race),
        }
    }
}
