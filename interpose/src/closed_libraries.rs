//! NVIDIA's closed libraries, which need a GPU. What they ask of the CPU device means nothing to the user, so a
//! failure inside one is told by the public function that the program called.

use std::ffi::c_int;

use crate::elf::{Elf, Loaded};
use crate::process::CheckedProcess;

/// How their functions' names start, as do their files' after `lib`, and what they are called.
const LIBRARIES: [(&str, &str); 18] = [
    ("cublas", "cuBLAS"),
    ("cudnn", "cuDNN"),
    ("cudss", "cuDSS"),
    ("cufft", "cuFFT"),
    ("cufile", "cuFile"),
    ("cupti", "CUPTI"),
    ("curand", "cuRAND"),
    ("cusolver", "cuSOLVER"),
    ("cusparse", "cuSPARSE"),
    ("custatevec", "cuStateVec"),
    ("cutensor", "cuTENSOR"),
    ("nccl", "NCCL"),
    ("npp", "NPP"),
    ("nvblas", "NVBLAS"),
    ("nvcomp", "nvCOMP"),
    ("nvinfer", "TensorRT"),
    ("nvjpeg", "nvJPEG"),
    ("nvshmem", "NVSHMEM"),
];

/// Parts of the names of functions that only describe their library.
const QUERIES: [&str; 2] = ["Version", "GetProperty"];

/// Libraries that others call through: NVIDIA's start up under `pthread_once`.
const PASSED_THROUGH: [&str; 4] = ["libc.so", "libpthread", "libstdc++", "libcudart"];

fn library_of(name: &str) -> Option<&'static str> {
    LIBRARIES.iter().find(|(start, _)| name.starts_with(start)).map(|(_, library)| *library)
}

/// One call on the stack.
pub struct Caller {
    pub file: Loaded,
    address: usize,
}

impl Caller {
    /// Those outside ptxsan's libraries, innermost first.
    pub fn all() -> Vec<Self> {
        let mut returns = [std::ptr::null_mut(); 128];
        // SAFETY: the buffer has room for as many entries as the call may write.
        let count = unsafe { libc::backtrace(returns.as_mut_ptr(), returns.len() as c_int) } as usize;
        // The byte before a return address is still in the call instruction.
        let calls = returns[..count].iter().map(|address| address.addr().saturating_sub(1));
        let own = Loaded::at(library_of as *const () as usize).map(|file| file.path()).unwrap_or_default();
        let is_ours =
            |caller: &Self| own.ancestors().nth(2).is_some_and(|folder| caller.file.path().starts_with(folder));
        let mut callers: Vec<_> =
            calls.filter_map(|address| Some(Self { file: Loaded::at(address)?, address })).collect();
        // The host's ASan has a frame above ours.
        callers.drain(..callers.iter().position(is_ours).unwrap_or(0));
        callers.retain(|caller| !is_ours(caller) && !caller.is_in(&PASSED_THROUGH));
        callers
    }

    pub fn function(&self) -> Option<String> {
        Some(Elf::open(&self.file)?.function_at(self.address)?.to_string_lossy().into_owned())
    }

    /// Whether the name of its file has one of these starts.
    pub fn is_in(&self, starts: &[&str]) -> bool {
        starts.iter().any(|start| self.file.name().starts_with(start))
    }

    fn library(&self) -> Option<&'static str> {
        library_of(self.file.name().strip_prefix("lib")?)
    }
}

/// The program's call into a closed library.
pub struct Entry<'a> {
    library: &'static str,
    file: &'a Loaded,
    function: Option<String>,
    is_constructor: bool,
}

impl<'a> Entry<'a> {
    /// If the innermost caller is in a closed shared library.
    pub fn shared(callers: &'a [Caller]) -> Option<Self> {
        // One library may call another, and the user knows only of the outermost.
        let (inside, outside) =
            callers.split_at(callers.iter().take_while(|caller| caller.library().is_some()).count());
        let outermost = inside.last()?;
        Some(Self {
            library: outermost.library()?,
            file: &outermost.file,
            function: inside.iter().rev().find_map(Caller::function),
            is_constructor: outside.first().is_some_and(|caller| caller.is_in(&["ld-linux"])),
        })
    }

    /// If one of `functions`, which are on the stack in `file`, is of a closed library that was linked statically.
    pub fn linked(file: &'a Loaded, functions: &[String]) -> Option<Self> {
        let (library, function) = functions.iter().rev().find_map(|name| Some((library_of(name)?, name.clone())))?;
        Some(Self { library, file, function: Some(function), is_constructor: false })
    }

    /// Ends the process, unless the library is only being loaded or asked for its version.
    pub fn refuse(&self) {
        let function = self.function.as_deref().unwrap_or("a function");
        let (library, path) = (self.library, self.file.path());
        if !self.is_constructor && !QUERIES.iter().any(|part| function.contains(part)) {
            end(format!("the program called {function} in NVIDIA's {library} ({}), which needs a GPU", path.display()));
        } else if let Some(process) = CheckedProcess::get() {
            // It may remember that, and fail later calls without asking us again.
            process.reporter().unchecked_call(library, "it looked for a GPU and found none, so it cannot compute");
        }
    }
}

/// For something that the CPU device cannot do: refuses the closed library that wants it. False if none does.
pub fn refuse_caller() -> bool {
    Entry::shared(&Caller::all()).inspect(Entry::refuse).is_some()
}

/// Fails the run and ends the process, since programs ignore the error code and go on with what was not computed.
pub fn end(why: String) {
    match CheckedProcess::get() {
        Some(process) => {
            process.fail(why);
            process.abort()
        }
        None => ptxsan_driver::say(format_args!("{why}")),
    }
}
