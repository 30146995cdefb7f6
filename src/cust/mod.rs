//! The `cust` feature: a program's own calls through cust, checked in its own process.
//!
//! cust links to the driver by symbol, and a definition in the program wins over the driver's. So this module defines
//! the driver's symbols, and puts the hooks of `ptxsan run` behind them. In a context that has no [`Device`] they only
//! forward. That serves every copy of cust in the program, whatever its version.
//!
//! Under `ptxsan run`, what is forwarded gets that one's checks, and a device's own work goes past them.
#![allow(non_snake_case)]

mod allocations;
mod dispatch;
mod owners;

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::panic::catch_unwind;
use std::sync::{Arc, LazyLock, Once};

use parking_lot::Mutex;
use ptxsan_hooks::{DriverTables, Session, SessionOptions, unhooked};
use ptxsan_host_rt::driver::{CUcontext, CUmodule, DefaultStream, Interposer};
use ptxsan_host_rt::{Memory, Owner, Stack};

use crate::{Device, DeviceChoice, Options, Outcome, Result};
use owners::SharedDevice;

/// Nothing is ever closed, since cust's buffers and modules do not borrow from a [`Device`].
#[derive(Default)]
struct State {
    devices: HashMap<CUcontext, SharedDevice>,
    /// Who loaded each checked module.
    loaders: HashMap<CUmodule, owners::Owner>,
    /// The functions without a hook that the program has called.
    unhooked: Vec<&'static str>,
    /// The live allocations that were made in a context before it had a device, by address.
    early: HashMap<u64, (CUcontext, u64, Memory)>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

impl Device {
    /// Checks all that the program does through cust in `context` from now on: its `Module`s get checks as they are
    /// loaded, and its buffers get redzones. [`Device::drain`] returns the reports of its `launch!`es; in a
    /// test, of that test's. What is never drained is printed at exit, and fails a `ptxsan run` around the program.
    ///
    /// The checks, the context and its modules last as long as the process. A second call returns the same device.
    pub fn for_cust(context: &cust::context::Context, options: &Options) -> Result<Self> {
        std::mem::forget(context.clone());
        // SAFETY: the forgotten clone keeps the context alive.
        unsafe { Self::for_cust_raw(context.as_raw().cast(), options) }
    }

    /// [`Device::for_cust`], for the `CUcontext` of another version of cust.
    ///
    /// # Safety
    /// `context` must be neither destroyed nor reset while the program still uses CUDA.
    pub unsafe fn for_cust_raw(context: *mut c_void, options: &Options) -> Result<Self> {
        let (state, handle) = (&mut *STATE.lock(), CUcontext(context as usize));
        owners::Owner::enrol();
        if let Some(shared) = state.devices.get(&handle) {
            return Ok(shared.device.clone());
        }
        // SAFETY: the caller answers for the context, and cust's driver is the one that a GPU is looked for in.
        let device = unsafe { Self::from_context(context, &options.clone().device(DeviceChoice::Gpu)) }?;
        for (&address, &(_, size, memory)) in state.early.iter().filter(|(_, (owner, ..))| *owner == handle) {
            device.0.sanitizer.register(address, size, memory, Owner::Program, Stack::default())?;
        }
        static AT_EXIT: Once = Once::new();
        // SAFETY: the handler is in the program itself. It runs before those of the driver, which has been started.
        AT_EXIT.call_once(|| unsafe {
            atexit(report_leftovers);
        });
        let session = start_session(&device);
        state.unhooked.iter().for_each(|symbol| unhooked::notice(session, symbol));
        state.devices.insert(handle, SharedDevice::new(device.clone(), session));
        Ok(device)
    }
}

/// The hooks' state for the device's context.
fn start_session(device: &Device) -> &'static Session {
    let driver = device.0.context.driver().with_default_stream(DefaultStream::Legacy);
    let options = SessionOptions {
        settings: device.0.options.settings,
        keeps_code_loaded: true,
        unknown_module: "its module was loaded before `Device::for_cust`",
        ..SessionOptions::default()
    };
    let (tables, sanitizer) = (Box::leak(Box::new(DriverTables::new(driver))), device.0.sanitizer.clone());
    let session = Box::leak(Box::new(Session::new(tables, sanitizer.runtime().clone(), options, &dispatch::Cust)));
    session.contexts.adopt(session, device.0.context.handle(), sanitizer);
    session
}

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
}

/// Hands what the program never drained to `ptxsan run`, or else prints it.
extern "C" fn report_leftovers() {
    let _ = catch_unwind(|| {
        let devices = STATE.try_lock().map(|state| Vec::from_iter(state.devices.values().cloned()));
        for report in devices.iter().flatten().flat_map(SharedDevice::leftovers) {
            let run = Interposer::get().zip(CString::new(report.to_json()).ok());
            // SAFETY: the text is a C string.
            if !run.is_some_and(|(run, json)| unsafe { (run.submit)(json.as_ptr()) }) {
                report.print();
            }
        }
    });
}

/// [`Device::drain`], if the device is from [`Device::for_cust`].
pub(crate) fn drain(device: &Device) -> Option<Result<Outcome>> {
    shared(device).map(|shared| shared.drain())
}

fn shared(device: &Device) -> Option<SharedDevice> {
    let state = STATE.lock();
    state.devices.get(&device.0.context.handle()).filter(|known| Arc::ptr_eq(&known.device.0, &device.0)).cloned()
}
