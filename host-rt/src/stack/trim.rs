//! Cuts a host stack down to the program's own frames.
//!
//! Above them lie ptxsan, the driver, the CUDA runtime (perhaps linked statically, so known only by its names) and
//! the stubs that the compiler writes for a launch. Below them lies the start-up code of the process or thread.

use super::{Stack, frameworks, symbolize};
use crate::finding::{Frame, is_framework};
use crate::names::{Name, unqualified};

/// `calls` has the frames of each return address, innermost first.
pub(super) fn program_frames(calls: Vec<Vec<Frame>>, kernel: Option<&Name>) -> Vec<Frame> {
    // Even above ours there may be frames, such as those of the host's ASan, which intercepts the unwinder.
    let is_ours = |frame: &Frame| is_ptxsan(frame) || frame.library.as_deref().is_some_and(is_cuda_library);
    let ours = calls.iter().rposition(|call| call.last().is_some_and(is_ours));
    let mut frames: Vec<Frame> = calls.into_iter().skip(ours.map_or(0, |last| last + 1)).flatten().collect();
    // cuBLAS's header wraps some functions in others of the same name.
    frames.retain(|frame| !frame.file.as_ref().is_some_and(|file| file.ends_with("/cublas_api.h")));

    let main = frames.iter().position(|frame| frame.function.as_deref() == Some("main")).map(|main| main + 1);
    frames.truncate(main.into_iter().chain(frames.iter().position(is_start_up)).min().unwrap_or(frames.len()));
    while frames
        .last()
        .is_some_and(|frame| frame.is_toolchain() || is_in(frame, &["libc.so", "libpthread", "libstdc++"]))
    {
        frames.pop();
    }

    // A static runtime's inner functions may have no names, but lie above one that has.
    let above = frames.iter().take_while(|frame| is_runtime(frame) || frame.function.is_none()).count();
    let mut first = frames[..above].iter().rposition(is_runtime).map_or(0, |last| last + 1);
    // nvcc gives the outermost stub the kernel's own name.
    // Rust has no stubs, and there a function may well be named for the kernel that it launches.
    let is_rust = frames.get(first).and_then(|frame| frame.file.as_ref()).is_some_and(|file| file.ends_with(".rs"));
    let stub = kernel.filter(|_| !is_rust).map(|kernel| unqualified(&kernel.plain));
    if stub.is_some() && frames.len() > first + 1 && frames[first].function.as_deref().map(unqualified) == stub {
        first += 1;
    }
    frames.split_off(first)
}

impl Stack {
    /// [`Stack::frames`], below those of the framework that made the call. Suppressions know its caches by them.
    pub(crate) fn frames_with_framework(&self) -> Vec<Frame> {
        let own = self.frames();
        // They are cut only where no machine code of the program's own called the framework.
        if own.iter().any(|frame| frame.library.is_some()) {
            return own;
        }
        let native = self.calls().flat_map(|(path, offset)| symbolize::frames_at(path, offset));
        let native = native.skip_while(|frame| frame.library.as_deref().is_some_and(is_cuda_library));
        native.take_while(is_framework).filter(|frame| !frameworks::is_binding(frame)).chain(own).collect()
    }
}

pub(super) fn is_cuda_library(path: &str) -> bool {
    is_named(path, &["libcuda.so", "libcudart.so", "libcudart-", "libptxsan"])
}

fn is_named(path: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| path.rsplit('/').next().is_some_and(|file| file.starts_with(start)))
}

fn is_in(frame: &Frame, libraries: &[&str]) -> bool {
    frame.library.as_ref().is_some_and(|path| is_named(path, libraries))
}

fn is_ptxsan(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default().trim_start_matches('<');
    // Of our cuBLAS, that leaves the function that the program called.
    ["ptxsan::", "ptxsan_hooks::", "ptxsan_host_rt::", "ptxsan_cublas_core::"]
        .iter()
        .any(|start| name.starts_with(start))
}

fn is_runtime(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default();
    let generated = ["__cuda", "libcudart_static_", "cudart::", "core::ptr::drop_in_place"];
    let thin = [".rs", "/cuda_runtime", "/crt/"];
    // The program may have a `cudaCheck` of its own, but then with lines or with parameters.
    let api = name.strip_prefix("cuda").is_some_and(|rest| rest.starts_with(char::is_uppercase))
        && frame.line.is_none()
        && (frame.name.as_ref().is_some_and(|name| name.signature == name.plain) || name.ends_with('>'));
    api || generated.iter().any(|start| name.starts_with(start))
        || name.contains("__device_stub_")
        || ["ptxsan_declare_", "ptxsan_pool_", "ptxsan_poison", "ptxsan_unpoison", "nvtxMem"].iter().any(|start| name.starts_with(start))
        || frame.file.as_ref().is_some_and(|file| file.ends_with(".stub.c"))
        // Thrust's and the C++ library's frames stay, so that a suppression can name them.
        || frame.is_toolchain() && frame.file.as_ref().is_some_and(|file| thin.iter().any(|part| file.contains(part)))
}

fn is_start_up(frame: &Frame) -> bool {
    let name = frame.function.as_deref().unwrap_or_default();
    ["__libc_start", "std::rt::lang_start"].iter().any(|start| name.starts_with(start))
        || name.contains("__rust_begin_short_backtrace")
        || name == "start_thread"
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trimmed(calls: &[(Option<&str>, Option<&str>, &str)], kernel: Option<&str>) -> Vec<String> {
        let frame = |&(symbol, file, library): &(Option<&str>, Option<&str>, &str)| {
            let (file, line) = file.map(|file| (file.into(), 1)).unzip();
            vec![Frame { file, line, library: Some(library.into()), ..Frame::in_function(symbol) }]
        };
        let frames = program_frames(calls.iter().map(frame).collect(), kernel.map(Name::new).as_ref());
        frames.into_iter().map(|frame| frame.function.unwrap_or_default()).collect()
    }

    #[test]
    fn a_static_runtime_and_launch_stubs_are_left_out() {
        let calls = [
            (Some("__interceptor_backtrace"), None, "libasan.so.8"),
            (None, None, "/tmp/x/libcuda.so.1"),
            (Some("libcudart_static_4d8b"), None, "app"),
            (None, None, "app"),
            (Some("__cudaLaunchKernel"), None, "app"),
            (Some("_Z23__device_stub__Z4fillPiPi"), Some("/tmp/a.cudafe1.stub.c"), "app"),
            (Some("_Z4fillPi"), Some("a.cu"), "app"),
            (Some("_Z4fillv"), Some("a.cu"), "app"),
            (Some("main"), Some("a.cu"), "app"),
            (None, None, "libc.so.6"),
        ];
        assert_eq!(trimmed(&calls, Some("_Z4fillPi")), ["fill", "main"]);
    }

    #[test]
    fn a_threads_start_is_left_out() {
        let calls = [(Some("work"), None, "app"), (None, None, "/lib/libstdc++.so.6"), (None, None, "/lib/libc.so.6")];
        assert_eq!(trimmed(&calls, None), ["work"]);
        let rust = (Some("_ZN4core3ops8function6FnOnce9call_once17h0123456789abcdefE"), None, "app");
        assert_eq!(trimmed(&[calls[0], rust], None), ["work"]);
    }

    #[test]
    fn the_programs_own_cuda_helper_stays() {
        let calls = [
            (Some("cudaMalloc"), None, "app"),
            (Some("_Z10cudaMallocIiE9cudaErrorPPT_m"), Some("/cuda/bin/../include/cuda_runtime.h"), "app"),
            (Some("_Z8cudaMakem"), Some("/project/include/cuda_utils.h"), "app"),
            (Some("_Z10cudaBufferm"), None, "app"),
            (Some("main"), None, "app"),
        ];
        assert_eq!(trimmed(&calls, None), ["cudaMake", "cudaBuffer", "main"]);
        assert_eq!(trimmed(&[calls[0], calls[3], calls[4]], None), ["cudaBuffer", "main"]);
    }
}
