//! Wraps a few lines of PTX in a kernel, and runs it on the device under test.

use std::ffi::CString;
use std::sync::LazyLock;
use std::{env, ptr};

use ptxsan_driver::{CUcontext, CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUmodule, Driver};

/// Bytes at `%memory`.
pub const MEMORY: usize = 1 << 16;

static DEVICE: LazyLock<(Driver, CUcontext)> = LazyLock::new(|| {
    let driver = match env::var("PTXSAN_TEST_DEVICE").as_deref() {
        Ok("gpu") => Driver::load().unwrap(),
        Ok("cpu") | Err(_) => ptxsan_cpu_device::driver().clone(),
        Ok(other) => panic!("PTXSAN_TEST_DEVICE is `{other}`, and must be cpu or gpu"),
    };
    let mut context = CUcontext::NULL;
    // SAFETY: `context` is valid for a write.
    unsafe {
        driver.cuInit(0).ok().unwrap();
        driver.cuDevicePrimaryCtxRetain(&mut context, 0).ok().unwrap();
    }
    (driver, context)
});

/// A kernel's body, and how to launch it.
///
/// The body finds its thread's index in the grid in `%t` and the address of [`MEMORY`] bytes in `%memory`, may use
/// `%r0..`, `%d0..`, `%h0..` and `%p0..`, and leaves its result in `%out`.
#[derive(Clone, Copy)]
pub struct Kernel<'a> {
    /// What stands before the kernel in its module.
    pub items: &'a str,
    pub body: &'a str,
    pub blocks: u32,
    pub threads: u32,
    pub dynamic_shared: u32,
    pub cooperative: bool,
    /// Blocks in a cluster; 0 for a launch without clusters.
    pub cluster: u32,
    /// The start of `%memory`; the rest is zero.
    pub input: &'a [u8],
}

pub const WARP: Kernel<'static> = Kernel {
    items: "",
    body: "",
    blocks: 1,
    threads: 32,
    dynamic_shared: 0,
    cooperative: false,
    cluster: 0,
    input: &[],
};

impl Kernel<'_> {
    pub fn ptx(&self) -> String {
        let Self { items, body, .. } = self;
        let variant = if body.contains("wgmma") { "a" } else { "" };
        format!(
            ".version 8.3\n.target sm_90{variant}\n.address_size 64\n{items}
            .visible .entry test(.param .u64 results, .param .u64 memory, .param .align 8 .b8 bytes[16]) {{
                .reg .b32 %t, %out, %r<32>; .reg .b64 %memory, %d<16>; .reg .b16 %h<8>; .reg .pred %p<8>;
                ld.param.u64 %memory, [memory];
                mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x;
                mad.lo.u32 %t, %r0, %r1, %r2;
                mov.u32 %out, 0;
                {body}
                ld.param.u64 %d0, [results];
                mad.wide.u32 %d0, %t, 4, %d0;
                st.global.u32 [%d0], %out;
                ret;
            }}"
        )
    }

    /// Gives each thread's result, which is 0 if it exited, and what it left at `%memory`.
    pub fn run(&self) -> (Vec<u32>, Vec<u8>) {
        let (driver, context) = &*DEVICE;
        let ptx = self.ptx();
        ptxsan_test_toolkit::assemble(&ptx);
        let text = CString::new(ptx).unwrap();
        let mut bytes = self.input.to_vec();
        bytes.resize(MEMORY + 4 * (self.blocks * self.threads) as usize, 0);
        let (mut module, mut function, mut memory) = (CUmodule::NULL, CUfunction::NULL, 0);
        let check = |result: ptxsan_driver::CUresult| {
            // SAFETY: the context is never destroyed.
            let fault = || unsafe { driver.last_fault(*context) }.map(|it| (it.cause, it.kernel.map(|it| it.at_fault)));
            assert!(result.ok().is_ok(), "{result}: {:?}", fault());
        };
        // SAFETY: every pointer is valid for the call that takes it, and the arguments are the kernel's three.
        unsafe {
            check(driver.cuCtxSetCurrent(*context));
            check(driver.cuModuleLoadData(&mut module, text.as_ptr().cast()));
            check(driver.cuModuleGetFunction(&mut function, module, c"test".as_ptr()));
            check(driver.cuMemAlloc(&mut memory, bytes.len()));
            check(driver.cuMemcpyHtoD(memory, bytes.as_ptr().cast(), bytes.len()));
            let (mut results, mut counting) =
                (memory + MEMORY as u64, std::array::from_fn::<u8, 16, _>(|at| 0x7c + at as u8));
            let mut arguments = [(&raw mut results).cast(), (&raw mut memory).cast(), (&raw mut counting).cast()];
            let mut attributes = [
                (CUlaunchAttributeID::COOPERATIVE, [self.cooperative.into(), 0]),
                (CUlaunchAttributeID::CLUSTER_DIMENSION, [1 << 32 | u64::from(self.cluster), 1]),
            ]
            .map(|(id, value)| {
                let mut attribute = CUlaunchAttribute { id, ..Default::default() };
                attribute.value[..2].copy_from_slice(&value);
                attribute
            });
            let config = CUlaunchConfig {
                grid: [self.blocks, 1, 1],
                block: [self.threads, 1, 1],
                shared_mem_bytes: self.dynamic_shared,
                attrs: attributes.as_mut_ptr(),
                num_attrs: 1 + u32::from(self.cluster > 0),
                ..Default::default()
            };
            check(driver.cuLaunchKernelEx(&config, function, arguments.as_mut_ptr(), ptr::null_mut()));
            check(driver.cuMemcpyDtoH(bytes.as_mut_ptr().cast(), memory, bytes.len()));
            check(driver.cuMemFree(memory));
            check(driver.cuModuleUnload(module));
        }
        let results = bytemuck::pod_collect_to_vec(&bytes.split_off(MEMORY));
        (results, bytes)
    }

    /// Asserts that thread `t` gives `expected(t)`.
    #[track_caller]
    pub fn gives(&self, expected: impl Fn(u32) -> u32) {
        assert_eq!(self.run().0, (0..self.blocks * self.threads).map(expected).collect::<Vec<_>>(), "{}", self.body);
    }
}

/// [`Kernel::gives`], for one warp.
#[track_caller]
pub fn warp_gives(body: &str, expected: impl Fn(u32) -> u32) {
    Kernel { body, ..WARP }.gives(expected);
}
