//! Where a function leads, be it reached by its symbol or through `cuGetProcAddress`: to a hook, or into the driver.

mod optional;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::null_mut;

use ptxsan_driver::{CUdriverProcAddressQueryResult, CUresult, Function, Variant, say};
use ptxsan_hooks::trampoline::{Export, no_driver, no_function};
use ptxsan_hooks::{export_driver_api, find_context_hook, find_hook, hooked_variant, trace, unhooked};

use crate::backend::Backend;
use crate::export_table;
use crate::process::{CheckedProcess, Run};

static EXPORTS: &[&Export] = export_driver_api!(by_symbol);

fn hook(variant: &Variant) -> Option<*mut c_void> {
    match variant.function {
        Function::cuGetProcAddress => Some(get_proc_address as *mut c_void),
        Function::cuGetProcAddress_v1 => Some(get_proc_address_v1 as *mut c_void),
        Function::cuGetExportTable if Backend::get()?.plan.driver.is_none() => {
            Some(export_table::refuse as *mut c_void)
        }
        _ => {
            [find_context_hook::<Run>, find_hook::<Run>, crate::api_errors::find].iter().find_map(|find| find(variant))
        }
    }
}

/// The target of an export, at its first call.
fn by_symbol(symbol: &str) -> *mut c_void {
    let Some(backend) = Backend::get() else { return no_driver as *mut c_void };
    let variant = hooked_variant(symbol);
    let listed = variant.map_or(null_mut(), |variant| backend.driver().address_of(variant));
    let own = if listed.is_null() { backend.driver().exported(symbol) } else { listed };
    let hook = variant.and_then(hook);
    trace!("bind {symbol} = {own:?}{}", if hook.is_some() { ", hooked" } else { "" });
    if own.is_null() {
        match backend.plan.driver {
            None if optional::includes(symbol) => {
                say(format_args!("the CPU device answers \"not supported\" to {symbol}"));
            }
            None => fail(format!("the CPU device does not have {symbol}; this program needs a GPU")),
            Some(_) => say(format_args!("the program called {symbol}, which this driver does not have")),
        }
        return no_function as *mut c_void;
    }
    CheckedProcess::started().inspect(|process| unhooked::notice(process, symbol));
    hook.unwrap_or(own)
}

/// Records that the run could not be checked, since the CPU device lacks something.
pub fn fail(why: String) {
    if crate::closed_libraries::refuse_caller() {
        return;
    }
    match CheckedProcess::get() {
        Some(process) => process.fail(why),
        None => say(format_args!("{why}")),
    }
}

/// What to hand out in place of `own`, the driver's answer to a look-up.
fn substitute(backend: &Backend, name: &CStr, version: c_int, flags: u64, own: *mut c_void) -> Option<*mut c_void> {
    if let Some((variant, hook)) = Variant::look_up(name, version, flags).and_then(|one| Some((one, hook(one)?))) {
        // Only the address proves that the driver means the signature that the hook has.
        if backend.driver().address_of(variant) == own {
            return Some(hook);
        }
        if !own.is_null() {
            say(format_args!("warning: {name:?} of CUDA version {version} is newer than ptxsan, and is not checked"));
        }
        return None;
    }
    // An export notices its first call, which a bare address would not.
    let name = name.to_str().ok().filter(|name| !own.is_null() && unhooked::includes(name))?;
    // The CPU device has no symbols, so its functions are found through the list.
    let target =
        |symbol| Variant::exported_as(symbol).map_or(null_mut(), |variant| backend.driver().address_of(variant));
    let mut candidates = EXPORTS.iter().filter(|export| export.symbol.starts_with(name));
    candidates
        .find(|export| [backend.driver().exported(export.symbol), target(export.symbol)].contains(&own))
        .map(|export| export.entry as *mut c_void)
}

/// For a function of NVIDIA's that the CPU device has in no version, the export that says so when it is called.
fn lacking(backend: &Backend, name: &CStr) -> Option<*mut c_void> {
    if backend.plan.driver.is_some() || Variant::look_up(name, c_int::MAX, 0).is_some() {
        return None;
    }
    let export = EXPORTS.iter().find(|export| export.symbol.as_bytes() == name.to_bytes())?;
    Some(export.entry as *mut c_void)
}

unsafe extern "C" fn get_proc_address(
    name: *const c_char,
    address: *mut *mut c_void,
    version: c_int,
    flags: u64,
    found: *mut CUdriverProcAddressQueryResult,
) -> CUresult {
    // SAFETY: the arguments are the caller's, for this very function.
    unsafe {
        look_up(name, address, version, flags, found, |to| {
            to.driver().cuGetProcAddress(name, address, version, flags, found)
        })
    }
}

unsafe extern "C" fn get_proc_address_v1(
    name: *const c_char,
    address: *mut *mut c_void,
    version: c_int,
    flags: u64,
) -> CUresult {
    // SAFETY: the arguments are the caller's, for this very function.
    unsafe {
        look_up(name, address, version, flags, null_mut(), |to| {
            to.driver().cuGetProcAddress_v1(name, address, version, flags)
        })
    }
}

/// # Safety
/// If `forward` succeeds, `name` is a C string, `address` holds the driver's answer, and `found` is null or a place.
unsafe fn look_up(
    name: *const c_char,
    address: *mut *mut c_void,
    version: c_int,
    flags: u64,
    found: *mut CUdriverProcAddressQueryResult,
    forward: impl FnOnce(&Backend) -> CUresult,
) -> CUresult {
    let Some(backend) = Backend::get() else { return CUresult::NO_DEVICE };
    let status = forward(backend);
    if status == CUresult::SUCCESS {
        // SAFETY: as the caller promises.
        let (name, address) = unsafe { (CStr::from_ptr(name), &mut *address) };
        let ours = substitute(backend, name, version, flags, *address);
        trace!("look up {name:?} {version} {flags} = {address:?}{}", if ours.is_some() { ", hooked" } else { "" });
        *address = ours.unwrap_or(*address);
        // Bindings refuse a driver that lacks any function of its version, even one that they will never call.
        if let Some(export) = address.is_null().then(|| lacking(backend, name)).flatten() {
            *address = export;
            // SAFETY: as the caller promises.
            unsafe { found.as_mut() }.into_iter().for_each(|found| *found = CUdriverProcAddressQueryResult::SUCCESS);
        }
    }
    status
}
