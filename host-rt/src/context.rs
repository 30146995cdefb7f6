//! A CUDA context with a stream of our own, through which we move data without disturbing the program.

use std::marker::PhantomData;
use std::sync::Arc;
use std::thread::ThreadId;

use bytemuck::Pod;
use ptxsan_driver::{
    CU_STREAM_NON_BLOCKING, CUcontext, CUdevice, CUdevice_attribute, CUevent, CUfunction, CUfunction_attribute,
    CUlimit, CUresult, CUstream, CUstreamCaptureMode, Driver,
};

use crate::devices::device_attribute;
use crate::error::{DriverCall, Result};

/// A context, and a private non-blocking stream in it.
#[derive(Debug)]
pub struct Context {
    driver: Arc<Driver>,
    handle: CUcontext,
    stream: CUstream,
    ordinal: CUdevice,
}

impl Context {
    /// # Safety
    /// `handle` must be a context of `driver`, and stay alive for as long as this is entered.
    pub unsafe fn new(driver: Arc<Driver>, handle: CUcontext) -> Result<Self> {
        let mut context = Self { driver, handle, stream: CUstream::NULL, ordinal: 0 };
        let mut stream = CUstream::NULL;
        // SAFETY: `stream` is valid for a write.
        unsafe { context.enter()?.driver().cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING) }
            .of("cuStreamCreate")?;
        let ordinal = context.enter()?.device()?;
        (context.stream, context.ordinal) = (stream, ordinal);
        Ok(context)
    }

    /// The driver.
    pub fn driver(&self) -> &Driver {
        &self.driver
    }

    /// The driver's handle.
    pub fn handle(&self) -> CUcontext {
        self.handle
    }

    pub(crate) fn ordinal(&self) -> CUdevice {
        self.ordinal
    }

    /// Makes the context current on this thread, and lets the thread work while streams are being captured.
    pub fn enter(&self) -> Result<Entered<'_>> {
        let mut mode = CUstreamCaptureMode::RELAXED;
        // SAFETY: `new` was promised a live context, and `mode` is valid for a read and a write.
        let relaxed = unsafe {
            self.driver.cuCtxPushCurrent(self.handle).of("cuCtxPushCurrent")?;
            self.driver.cuThreadExchangeStreamCaptureMode(&mut mode) == CUresult::SUCCESS
        };
        Ok(Entered { context: self, mode: relaxed.then_some(mode), thread: PhantomData })
    }

    /// Destroys the stream. The context is not to be entered again.
    pub fn close(&self) {
        if let Ok(entered) = self.enter() {
            // SAFETY: the stream is ours.
            let _ = unsafe { entered.driver().cuStreamDestroy(self.stream) };
        }
    }
}

/// Identifies a stream within a context. All threads' per-thread default streams share one handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StreamKey(CUstream, Option<ThreadId>);

impl StreamKey {
    pub fn new(stream: CUstream) -> Self {
        Self(stream, (stream == CUstream::PER_THREAD).then(|| std::thread::current().id()))
    }
}

/// A current context. Dropping it puts the thread's context and capture mode back.
pub struct Entered<'a> {
    context: &'a Context,
    mode: Option<CUstreamCaptureMode>,
    thread: PhantomData<*const ()>,
}

impl Entered<'_> {
    /// The driver.
    pub fn driver(&self) -> &Driver {
        &self.context.driver
    }

    /// The private stream.
    pub fn stream(&self) -> CUstream {
        self.context.stream
    }

    pub(crate) fn ordinal(&self) -> CUdevice {
        self.context.ordinal
    }

    /// The context's device.
    pub fn device(&self) -> Result<CUdevice> {
        let mut device = 0;
        // SAFETY: `device` is valid for a write.
        unsafe { self.driver().cuCtxGetDevice(&mut device) }.of("cuCtxGetDevice").map(|()| device)
    }

    /// An attribute of the context's device.
    pub fn attribute(&self, attribute: CUdevice_attribute) -> Result<i32> {
        device_attribute(self.driver(), self.device()?, attribute)
    }

    /// An attribute of a kernel that is loaded in the context.
    pub fn function_attribute(&self, function: CUfunction, attribute: CUfunction_attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: `value` is valid for a write, and the handle came from the driver.
        unsafe { self.driver().cuFuncGetAttribute(&mut value, attribute, function) }.of("cuFuncGetAttribute")?;
        Ok(value as u32)
    }

    pub(crate) fn limit(&self, limit: CUlimit) -> Result<u64> {
        let mut value = 0;
        // SAFETY: `value` is valid for a write.
        unsafe { self.driver().cuCtxGetLimit(&mut value, limit) }.of("cuCtxGetLimit").map(|()| value as u64)
    }

    pub(crate) fn set_limit(&self, limit: CUlimit, value: u64) -> Result<()> {
        // SAFETY: the call takes no pointer.
        unsafe { self.driver().cuCtxSetLimit(limit, value as usize) }.of("cuCtxSetLimit")
    }

    pub(crate) fn allocate(&self, size: u64) -> Result<u64> {
        let mut address = 0;
        // SAFETY: `address` is valid for a write.
        unsafe { self.driver().cuMemAlloc(&mut address, size as usize) }.of("cuMemAlloc").map(|()| address)
    }

    /// Gives back what [`Entered::allocate`] returned. It fails only after a sticky error.
    pub(crate) fn release(&self, address: u64) {
        // SAFETY: the driver checks the address.
        let _ = unsafe { self.driver().cuMemFree(address) };
    }

    /// A new event.
    pub fn event(&self, flags: u32) -> Result<CUevent> {
        let mut event = CUevent::NULL;
        // SAFETY: `event` is valid for a write.
        unsafe { self.driver().cuEventCreate(&mut event, flags) }.of("cuEventCreate").map(|()| event)
    }

    /// Writes each piece to its device address, in order, and waits.
    pub fn upload<'d, T: Pod>(&self, pieces: impl IntoIterator<Item = (u64, &'d [T])>) -> Result<()> {
        let queued = pieces.into_iter().filter(|(_, data)| size_of_val(*data) > 0).try_for_each(|(address, data)| {
            // SAFETY: the data outlives the wait below, and the driver checks the device address.
            unsafe { self.driver().cuMemcpyHtoDAsync(address, data.as_ptr().cast(), size_of_val(data), self.stream()) }
                .of("cuMemcpyHtoDAsync")
        });
        queued.and(self.wait())
    }

    /// Fills `data` from a device address.
    pub fn download<T: Pod>(&self, address: u64, data: &mut [T]) -> Result<()> {
        let size = size_of_val(data);
        if size > 0 {
            // SAFETY: `data` outlives the wait below, and any bytes make a `T`.
            unsafe { self.driver().cuMemcpyDtoHAsync(data.as_mut_ptr().cast(), address, size, self.stream()) }
                .of("cuMemcpyDtoHAsync")?;
        }
        self.wait()
    }

    /// Zeroes device memory, and waits.
    pub fn zero(&self, address: u64, size: u64) -> Result<()> {
        if size > 0 {
            // SAFETY: the driver checks the range.
            unsafe { self.driver().cuMemsetD8Async(address, 0, size as usize, self.stream()) }.of("cuMemsetD8Async")?;
        }
        self.wait()
    }

    /// Waits for the private stream.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        unsafe { self.driver().cuStreamSynchronize(self.stream()) }.of("cuStreamSynchronize")
    }

    /// Waits for every stream of the context.
    pub fn wait_for_all(&self) -> Result<()> {
        // SAFETY: the call has no arguments.
        unsafe { self.driver().cuCtxSynchronize() }.of("cuCtxSynchronize")
    }
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        let mut popped = CUcontext::NULL;
        // SAFETY: both pointers are valid for a read and a write.
        unsafe {
            if let Some(mut mode) = self.mode {
                let _ = self.driver().cuThreadExchangeStreamCaptureMode(&mut mode);
            }
            let _ = self.driver().cuCtxPopCurrent(&mut popped);
        }
    }
}
