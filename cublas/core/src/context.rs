//! The driver, loaded at the first call, and the context that calls run in.

use std::sync::LazyLock;

use ptxsan_driver::{CUcontext, Driver, say};

use crate::{Error, Result, Status};

/// The driver, initialized. As in NVIDIA's library, a null stream is the legacy one however the program was built.
pub fn driver() -> Result<&'static Driver> {
    static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(|| {
        let driver = Driver::load().inspect_err(|error| say(error)).ok()?;
        // SAFETY: it takes no pointer.
        unsafe { driver.cuInit(0) }.ok().ok().map(|()| driver)
    });
    DRIVER.as_ref().ok_or(Error::Status(Status::NOT_INITIALIZED))
}

/// The driver, with a context current. A thread that has none gets the one that the runtime would give it.
pub fn current() -> Result<&'static Driver> {
    let (cu, mut context) = (driver()?, CUcontext::NULL);
    // SAFETY: `context` is valid for a write, and is then the driver's own.
    unsafe {
        cu.cuCtxGetCurrent(&mut context).ok()?;
        if context.is_null() {
            cu.cuDevicePrimaryCtxRetain(&mut context, 0).ok()?;
            cu.cuCtxSetCurrent(context).ok()?;
        }
    }
    Ok(cu)
}

/// Waits for the thread's context, if it has one. NVIDIA's manual says that destroying a handle does.
pub fn synchronize() {
    let Ok(cu) = driver() else { return };
    let mut context = CUcontext::NULL;
    // SAFETY: `context` is valid for a write.
    unsafe {
        if cu.cuCtxGetCurrent(&mut context).ok().is_ok() && !context.is_null() {
            // A kernel's fault is for the program's next call to find.
            let _ = cu.cuCtxSynchronize();
        }
    }
}
