//! The built-in suppressions, for the memory that frameworks cache and never free, and what libraries do on purpose.

use std::sync::LazyLock;

use super::Suppressions;
use crate::finding::{Access, Kind, Note, Report, Space, is_framework};

static RULES: LazyLock<Suppressions> = LazyLock::new(|| {
    let text = concat!(include_str!("frameworks.supp"), include_str!("libraries.supp"));
    Suppressions::parse(text).expect("the default suppressions parse")
});

/// The default suppression that hides `report`.
pub(crate) fn default_suppression(report: &Report) -> Option<&'static str> {
    RULES.rules().nth(of_leak(report).or_else(|| of_race(report)).or_else(|| of_uninitialized(report))?)
}

/// Only for a read by one block, against a write by a later block of the same launch.
fn of_race(report: &Report) -> Option<usize> {
    let (other, note) = (report.other.as_ref().filter(|_| report.kind == Kind::DataRace)?, report.note.as_ref()?);
    let mut sides = [(report.block, report.access), (other.block, other.access)];
    sides.sort();
    let is_overwritten =
        matches!(sides, [(_, Access::Read), (_, Access::Write)]) && note.contains(&Note::DifferentBlocks.to_string());
    RULES.find(report.kind, report.kernel_name.as_ref(), &[]).filter(|_| is_overwritten)
}

/// Only for a kernel's use of its own shared memory.
fn of_uninitialized(report: &Report) -> Option<usize> {
    let is_own = (report.kind, report.space) == (Kind::UninitializedRead, Space::Shared);
    RULES.find(report.kind, report.kernel_name.as_ref(), &[]).filter(|_| is_own)
}

/// Only the frames above the program's own count, so that what the program allocates in a callback from a framework is
/// still its own leak.
fn of_leak(report: &Report) -> Option<usize> {
    let frames = Some(&report.frames).filter(|_| report.kind == Kind::Leak)?;
    let above = frames.iter().take_while(|frame| is_framework(frame)).count();
    RULES.find(Kind::Leak, None, frames.get(..above.max(1))?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::finding::Frame;

    fn rule(kind: Kind, paths: &[&str]) -> Option<&'static str> {
        let frame = |path: &&str| {
            let (script, path) = (path.ends_with(".py"), Some(path.to_string()));
            if script { Frame { file: path, ..Frame::default() } } else { Frame { library: path, ..Frame::default() } }
        };
        let frames = paths.iter().map(frame).collect();
        default_suppression(&Report { frames, ..Report::new(kind, Space::Global, Access::None, 0, 0) })
    }

    #[test]
    fn only_a_leak_of_a_frameworks_own_allocator_is_hidden() {
        let (runtime, pool) = ("/p/cupy_backends/cuda/api/runtime.so", "/p/cupy/cuda/memory.cpython-312.so");
        let torch = "/v/site-packages/torch/lib/libtorch_cuda.so";
        assert_eq!(rule(Kind::Leak, &[runtime, pool, "/app.py"]), Some("leak:cupy/cuda/*"));
        assert_eq!(rule(Kind::Leak, &["/opt/libc10_cuda.so", "/app"]), Some("leak:libc10_cuda.so"));
        assert!(rule(Kind::Leak, &["/v/site-packages/nvidia/lib/libcublas.so.13", torch, "/app.py"]).is_some());

        assert_eq!(rule(Kind::DoubleFree, &[runtime, pool, "/app.py"]), None);
        assert_eq!(rule(Kind::Leak, &[runtime, "/app.py"]), None);
        assert_eq!(rule(Kind::Leak, &["/project/cupy/app.py"]), None);
        assert_eq!(rule(Kind::Leak, &["/backward.py", torch, "/app.py"]), None);
        assert_eq!(rule(Kind::Leak, &[]), None);
    }
}
