//! The CPU device, through its C entry points. Each test has a context of its own.
//!
//! That work runs late is tested on the queue itself, whose helper thread would race with an assertion here.
// Every block passes handles that the device checks, and pointers to live locals of the sizes that it states.
#![allow(clippy::undocumented_unsafe_blocks)]

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use ptxsan_driver::*;

static CU: LazyLock<Driver> = LazyLock::new(ptxsan_cpu_device::driver);

/// Calls a function, and gives its code.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => { unsafe { crate::CU.$function($($argument),*) } };
}

/// Calls a function that must give this code.
macro_rules! expect {
    ($code:ident, $function:ident $arguments:tt) => {
        assert_eq!(call!($function $arguments), CUresult::$code, "{}", stringify!($function))
    };
}

macro_rules! ok {
    ($function:ident $arguments:tt) => { expect!(SUCCESS, $function $arguments) };
}

/// Gives what a function writes through its first argument.
macro_rules! get {
    ($function:ident($($argument:expr),*)) => {{
        let mut answer = Default::default();
        ok!($function(&mut answer $(, $argument)*));
        answer
    }};
}

mod contexts;
mod graphs;
mod mappings;
mod memory;
mod modules;
mod streams;

/// `add` adds `amount` to the word at `out` once per thread, and traps if `amount` is 0.
const PTX: &CStr = c".version 8.0
.target sm_90
.address_size 64
.global .u32 seed = 41;
.visible .entry add(.param .u32 amount, .param .u64 out) .maxntid 256, 1, 1
{
  .reg .b32 %r; .reg .b64 %p; .reg .pred %zero;
  ld.param.u32 %r, [amount];
  ld.param.u64 %p, [out];
  setp.eq.u32 %zero, %r, 0;
  @%zero trap;
  red.global.add.u32 [%p], %r;
  ret;
}";

/// A current context, with `add` loaded and one word of zero.
struct Rig {
    context: CUcontext,
    module: CUmodule,
    add: CUfunction,
    word: CUdeviceptr,
}

impl Rig {
    fn new() -> Self {
        ok!(cuInit(0));
        let context = get!(cuCtxCreate(0, 0));
        // Another test's capture must not forbid our calls.
        ok!(cuThreadExchangeStreamCaptureMode(&mut { CUstreamCaptureMode::THREAD_LOCAL }));
        let module = get!(cuModuleLoadData(PTX.as_ptr().cast()));
        let word = get!(cuMemAlloc(4));
        ok!(cuMemsetD32(word, 0, 1));
        ok!(cuCtxSynchronize());
        Self { context, module, add: get!(cuModuleGetFunction(module, c"add".as_ptr())), word }
    }

    fn launch(&self, threads: u32, shared: u32, stream: CUstream, mut amount: u32, mut out: CUdeviceptr) -> CUresult {
        let mut arguments: [*mut c_void; 2] = [(&raw mut amount).cast(), (&raw mut out).cast()];
        call!(cuLaunchKernel(self.add, 1, 1, 1, threads, 1, 1, shared, stream, arguments.as_mut_ptr(), null_mut()))
    }

    fn add(&self, stream: CUstream, amount: u32) {
        assert_eq!(self.launch(1, 0, stream, amount, self.word), CUresult::SUCCESS);
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let _ = call!(cuCtxDestroy(self.context));
    }
}

fn read<const N: usize>(address: CUdeviceptr) -> [u32; N] {
    let mut words = [0; N];
    ok!(cuMemcpyDtoH(words.as_mut_ptr().cast(), address, 4 * N));
    words
}
