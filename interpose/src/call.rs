//! One hooked call, from its C entry point to its hook and back.
//!
//! Each function of the Driver API gets a type that carries its signature, so that a hook's arguments are checked
//! against the one list and are never declared twice.
#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ptxsan_driver::*;

use crate::backend::{Backend, trace};
use crate::session::Session;

/// How a call ends for the program.
pub type Status<T = ()> = Result<T, CUresult>;

/// What a hook knows of the call that it stands in for.
pub struct Call<'a> {
    pub session: &'static Session,
    /// The driver's functions, in the variants with the caller's default stream.
    pub driver: &'a Driver,
    pub function: Function,
    forward: &'a dyn Fn() -> CUresult,
}

impl Call<'_> {
    /// Passes the call on as it came.
    pub fn forward(&self) -> Status {
        (self.forward)().ok()
    }

    /// The stream under a handle that means the same to every variant.
    pub fn stream(&self, stream: CUstream) -> CUstream {
        match self.driver.default_stream() {
            DefaultStream::Legacy if stream.is_null() => CUstream::LEGACY,
            DefaultStream::PerThread if stream.is_null() => CUstream::PER_THREAD,
            _ => stream,
        }
    }

    pub fn is_captured(&self, stream: CUstream) -> bool {
        // SAFETY: hooks ask only about the streams that they were passed.
        unsafe { self.driver.is_captured(stream) }
    }

    /// Names this function in the summary, with what is not checked about it.
    pub fn note_gap(&self, reason: &str) {
        self.session.reporter().unchecked_call(self.function.name(), reason);
    }
}

/// What a function that fills in a result has filled in.
pub fn answer<T: Default>(ask: impl FnOnce(&mut T) -> CUresult) -> Status<T> {
    let mut value = T::default();
    ask(&mut value).ok().map(|()| value)
}

pub trait Signature: Sized {
    type Arguments: Copy + Debug;
    const FUNCTION: Function;

    /// # Safety
    /// The arguments must be as NVIDIA's manual demands.
    unsafe fn forward(driver: &Driver, arguments: Self::Arguments) -> CUresult;

    /// A C function with this signature that runs `H`.
    fn entry<H: Hook<Self>, const PER_THREAD: bool>() -> *mut c_void;
}

pub trait Hook<S: Signature> {
    /// # Safety
    /// The arguments must be as NVIDIA's manual demands.
    unsafe fn run(call: &Call, arguments: S::Arguments) -> Status;
}

unsafe fn dispatch<S: Signature, H: Hook<S>>(per_thread: bool, arguments: S::Arguments) -> CUresult {
    // SAFETY: the program answers for its arguments.
    run(S::FUNCTION, per_thread, &arguments, &|driver| unsafe { S::forward(driver, arguments) }, &|call| unsafe {
        H::run(call, arguments)
    })
}

fn run(
    function: Function,
    per_thread: bool,
    arguments: &dyn Debug,
    forward: &dyn Fn(&Driver) -> CUresult,
    hook: &dyn Fn(&Call) -> Status,
) -> CUresult {
    let Some(backend) = Backend::get() else { return CUresult::NO_DEVICE };
    let default_stream = if per_thread { DefaultStream::PerThread } else { DefaultStream::Legacy };
    let (driver, symbol) = (backend.table(default_stream), function.variant(default_stream).symbol);
    let Some(session) = Session::get() else { return forward(driver) };
    if crate::exit::has_given_up() {
        return CUresult::DEINITIALIZED;
    }
    trace!("{symbol}{arguments:x?}");
    let checked = catch_unwind(AssertUnwindSafe(|| {
        crate::pools::catch_up(session);
        let status = CUresult::from(hook(&Call { session, driver, function, forward: &|| forward(driver) }));
        if status.is_sticky() {
            session.explain_ruin(status);
        }
        crate::api_errors::driver_call_ended(session, function, status);
        session.publish();
        status
    }));
    let status = checked.unwrap_or_else(|_| {
        session.fail(format!("internal error in {symbol}; please report it"));
        CUresult::UNKNOWN
    });
    trace!("{symbol} = {status}");
    status
}

macro_rules! signatures {
    ($(fn $method:ident($($arg:ident: $ty:ty),*) = $name:ident $($version:literal $symbol:ident),+;)*) => {
        #[allow(dead_code, reason = "most functions have no hook")]
        pub mod signature {
            use super::*;
            $(
                pub struct $method;

                impl Signature for $method {
                    type Arguments = ($($ty,)*);
                    const FUNCTION: Function = Function::$method;

                    unsafe fn forward(driver: &Driver, ($($arg,)*): Self::Arguments) -> CUresult {
                        // SAFETY: as the caller promises.
                        unsafe { driver.$method($($arg),*) }
                    }

                    fn entry<H: Hook<Self>, const PER_THREAD: bool>() -> *mut c_void {
                        unsafe extern "C" fn entry<H: Hook<$method>, const PER_THREAD: bool>($($arg: $ty),*) -> CUresult {
                            // SAFETY: the program answers for its arguments.
                            unsafe { dispatch::<$method, H>(PER_THREAD, ($($arg,)*)) }
                        }
                        entry::<H, PER_THREAD> as *mut c_void
                    }
                }
            )*
        }
    };
}
for_each_function!(signatures);

/// Declares hooks as `function(arguments) => what to do;`, and a `find` that gives their entry points.
macro_rules! hooks {
    (|$call:ident| $($function:ident($($argument:pat),*) => $body:expr;)*) => {
        struct Hooks;

        $(impl crate::call::Hook<crate::call::signature::$function> for Hooks {
            #[allow(unused_unsafe)]
            unsafe fn run(
                $call: &crate::call::Call,
                ($($argument,)*): <crate::call::signature::$function as crate::call::Signature>::Arguments,
            ) -> crate::call::Status {
                // SAFETY: each hook asks no more of these arguments than NVIDIA's manual does.
                unsafe { $body }
            }
        })*

        /// The hook for that entry point, if it has one.
        pub fn find(variant: &ptxsan_driver::Variant) -> Option<*mut std::ffi::c_void> {
            use crate::call::{Signature, signature};
            let per_thread = variant.default_stream == ptxsan_driver::DefaultStream::PerThread;
            match variant.function {
                $(ptxsan_driver::Function::$function if per_thread => Some(signature::$function::entry::<Hooks, true>()),
                ptxsan_driver::Function::$function => Some(signature::$function::entry::<Hooks, false>()),)*
                _ => None,
            }
        }
    };
}
pub(crate) use hooks;
