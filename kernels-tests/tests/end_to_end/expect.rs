//! What a report must say.

use std::ops::RangeInclusive;

use ptxsan::{Access, Frame, Kind, Report, Space};

use crate::source::Source;

/// One fault that a test expects.
#[derive(Clone, Debug)]
pub struct Fault {
    kind: Kind,
    access: Access,
    size: u64,
    space: Space,
    marks: Vec<&'static str>,
    object: Option<(u64, RangeInclusive<i64>)>,
    count: u64,
    thread: Option<u32>,
}

/// One hit in global memory, near no object.
pub fn fault(kind: Kind, access: Access, size: u64) -> Fault {
    Fault { kind, access, size, space: Space::Global, marks: Vec::new(), object: None, count: 1, thread: None }
}

/// An out-of-bounds access of `size` bytes, `offset` bytes from the start of an object of `object_size` bytes.
pub fn out_of_bounds(access: Access, size: u64, offset: i64, object_size: u64) -> Fault {
    fault(Kind::OutOfBounds, access, size).in_object(object_size, offset..=offset)
}

impl Fault {
    /// Adds the line with this mark to the frames in the kernel's own file, innermost first.
    pub fn at(mut self, mark: &'static str) -> Self {
        self.marks.push(mark);
        self
    }

    /// Of several hits any one may be reported, so the offset is a range.
    pub fn in_object(self, size: u64, offsets: RangeInclusive<i64>) -> Self {
        Self { object: Some((size, offsets)), ..self }
    }

    pub fn shared(self) -> Self {
        self.space(Space::Shared)
    }

    pub fn space(self, space: Space) -> Self {
        Self { space, ..self }
    }

    pub fn hits(self, count: u64) -> Self {
        Self { count, ..self }
    }

    /// `threadIdx.x` of the thread at fault.
    pub fn by_thread(self, thread: u32) -> Self {
        Self { thread: Some(thread), ..self }
    }

    /// Whether `report` is at this fault's lines.
    pub fn is_placed_as(&self, report: &Report, source: &Source) -> bool {
        lines_in(&report.frames, source.file) == self.lines(source)
    }

    fn lines(&self, source: &Source) -> Vec<u32> {
        self.marks.iter().map(|mark| source.line(mark)).collect()
    }

    /// Panics unless `report` is this fault's. Without `exact_count`, its count is a lower bound.
    #[track_caller]
    pub fn check(&self, report: &Report, source: &Source, exact_count: bool) {
        let what = (report.kind, report.access, report.size, report.space);
        assert_eq!(what, (self.kind, self.access, self.size, self.space), "\n{report}");
        assert_eq!(lines_in(&report.frames, source.file), self.lines(source), "lines of\n{report}");
        let headline = report.location().and_then(|frame| frame.line);
        assert_eq!(headline, self.lines(source).first().copied(), "the first line of\n{report}");
        match (&report.object, &self.object) {
            (Some(object), Some((size, offsets))) if object.size == *size && offsets.contains(&object.offset) => {}
            (None, None) => {}
            _ => panic!("expected (size, offsets) to be {:?}:\n{report}", self.object),
        }
        let counts = if exact_count { self.count } else { 1 }..=self.count;
        assert!(counts.contains(&report.count), "expected {counts:?} hits:\n{report}");
        if let Some(thread) = self.thread {
            assert_eq!(report.thread, Some([thread, 0, 0]), "\n{report}");
        }
    }
}

/// The lines of the frames that are in `file`.
pub fn lines_in(frames: &[Frame], file: &str) -> Vec<u32> {
    let in_file = |frame: &&Frame| frame.file.as_ref().is_some_and(|path| path.ends_with(file));
    frames.iter().filter(in_file).filter_map(|frame| frame.line).collect()
}
