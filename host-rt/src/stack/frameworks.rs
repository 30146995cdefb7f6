//! The frames that lie between a Python program and CUDA, and the default suppressions for what frameworks keep.

use std::sync::LazyLock;

use crate::{Frame, Kind, Report, Suppressions};

/// Parts of the paths of frameworks and cuBLAS. Long enough to spare a project's own folder called `numba` or `torch`.
const FRAMEWORKS: &str = "-packages/cupy/ -packages/cupyx/ -packages/jax/ -packages/jaxlib/ -packages/numba/ \
    -packages/nvidia/ -packages/torch/ -packages/triton/ /_pytest/ /cuda/bindings/ /cuda/core/ /cupy/_core/ /cupy/cuda/ \
    /cupy_backends/ /execnet/ /jax/_src/ /jax_plugins/ /numba/core/ /numba/cuda/ /pluggy/ /ptxsan/_ /pytest/__main__ \
    /_ptxsan_torch/ /torch/_ /torch/lib/ /triton/backends/ /triton/language/ /triton/runtime/ /xdist/ \
    /libcublas.so /libcublasLt.so";

/// Parts of the paths of the libraries that only pass a call from Python on to CUDA.
const BINDINGS: [&str; 5] = ["/cuda/bindings/", "/_ctypes.", "/_cffi_backend.", "/libffi.", "/libffi-"];

/// Whether the frame is in a Python framework, or in Python's own library.
pub(crate) fn is_framework(frame: &Frame) -> bool {
    let script = frame.file.as_deref().filter(|file| file.ends_with(".py") || file.starts_with("<frozen "));
    let is_standard =
        |file: &str| file.starts_with('<') || file.contains("/lib/python3") && !file.contains("-packages/");
    let is_listed = |path: &str| FRAMEWORKS.split_whitespace().any(|part| path.contains(part));
    script.is_some_and(is_standard) || script.or(frame.library.as_deref()).is_some_and(is_listed)
}

pub(super) fn is_binding(frame: &Frame) -> bool {
    frame.library.as_ref().is_some_and(|path| BINDINGS.iter().any(|part| path.contains(part)))
}

/// Whether the frame is where pytest starts a test. What lies below is the same for all.
pub(super) fn is_test_runner(frame: &Frame) -> bool {
    frame.file.as_ref().is_some_and(|file| file.ends_with("/_pytest/runner.py"))
}

/// The default suppression that hides `report`. Only the frames above the program's own count, so that what the
/// program allocates in a callback from a framework is still its own leak.
pub(crate) fn default_suppression(report: &Report) -> Option<&'static str> {
    static RULES: LazyLock<Suppressions> =
        LazyLock::new(|| Suppressions::parse(include_str!("frameworks.supp")).expect("the default suppressions parse"));
    let frames = Some(&report.frames).filter(|_| report.kind == Kind::Leak)?;
    let above = frames.iter().take_while(|frame| is_framework(frame)).count();
    RULES.rules().nth(RULES.find(Kind::Leak, None, frames.get(..above.max(1))?)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Access, Space};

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
