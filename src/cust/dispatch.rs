//! The driver's symbols, and which checks each call gets.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use ptxsan_hooks::trampoline::{Export, no_driver, no_function};
use ptxsan_hooks::{
    Call, Context, DriverTables, Embedder, Request, Status, export_driver_api, find_hook, hooked_variant, unhooked,
};
use ptxsan_host_rt::Module;
use ptxsan_host_rt::driver::{CUcontext, CUmodule, CUresult, Driver, Function};

use super::owners::Owner;
use super::{STATE, allocations};
use crate::{Error, Kind};

#[used]
static EXPORTS: &[&Export] = export_driver_api!(resolve);

/// The driver that cust would have called. Under `ptxsan run`, that is the interposer.
static NEXT: LazyLock<Option<DriverTables>> = LazyLock::new(|| Driver::load().ok().map(DriverTables::new));

/// The target of a symbol, at its first call.
fn resolve(symbol: &'static str) -> *mut c_void {
    let Some(next) = &*NEXT else { return no_driver as *mut c_void };
    let variant = hooked_variant(symbol);
    let own = next.legacy.exported(symbol);
    if own.is_null() {
        return no_function as *mut c_void;
    }
    if unhooked::includes(symbol) {
        let state = &mut *STATE.lock();
        state.unhooked.push(symbol);
        state.devices.values().for_each(|shared| unhooked::notice(shared.session, symbol));
    }
    variant.and_then(find_hook::<Cust>).unwrap_or(own)
}

/// The `cust` feature, as the hooks call it back. Reports stay in the ring until the program drains it.
pub(super) struct Cust;

impl Cust {
    fn answer(request: &Request, next: &DriverTables) -> CUresult {
        let mut context = CUcontext::NULL;
        // SAFETY: the result is valid for a write. If this fails, so does the call itself.
        let _ = unsafe { next.legacy.cuCtxGetCurrent(&mut context) };
        if let Some(address) = allocations::freed_by(request) {
            return allocations::free(request, next, context, address);
        }
        let session = STATE.lock().devices.get(&context).map(|shared| shared.session);
        let status = session.map_or_else(|| request.forward(next), |session| request.check(session, next));
        if status == CUresult::SUCCESS {
            allocations::note(request, context, session.is_some());
        }
        status
    }
}

impl Embedder for Cust {
    fn dispatch(request: &Request) -> CUresult {
        let Some(next) = &*NEXT else { return CUresult::NO_DEVICE };
        catch_unwind(AssertUnwindSafe(|| Self::answer(request, next))).unwrap_or(CUresult::UNKNOWN)
    }

    fn after_hook(&self, _function: Function, _status: CUresult) {}

    /// A session has only the context that it was made for.
    fn checks_context(&self, _context: CUcontext) -> bool {
        false
    }

    fn module_loaded(&self, module: CUmodule) {
        let loader = Owner::current();
        STATE.lock().loaders.extend(loader.map(|loader| (module, loader)));
    }

    /// cust has room for a code alone, so what it cannot carry is printed.
    fn call_failed(&self, error: &Error) {
        match error {
            // `Device::drain` returns these.
            Error::Reported(report) if report.kind == Kind::StreamOrder => {}
            Error::Reported(report) => report.print(),
            Error::Driver { .. } => {}
            error => eprintln!("ptxsan: {error}"),
        }
    }

    fn launch(
        &self,
        _call: &Call,
        context: &Arc<Context>,
        kernel: Option<(&Arc<Module>, &str)>,
        launch: &dyn Fn() -> Status,
    ) -> Status {
        let Some(shared) = STATE.lock().devices.get(&context.handle).cloned() else { return launch() };
        // A thread that a test has started launches for that test.
        let loader = || STATE.lock().loaders.get(&kernel?.0.handle()).cloned();
        let owner = Owner::current().or_else(|| loader().filter(Owner::is_running_test));
        let _turn = (shared.turn_of(owner), shared.device.0.turn.lock());
        launch()
    }

    fn unsupported(&self, why: String) {
        eprintln!("ptxsan: {why}");
    }
}
