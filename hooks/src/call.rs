//! One hooked call, from its C entry point to its hook and back.
//!
//! Each function of the Driver API gets a type that carries its signature, so that a hook's arguments are checked
//! against the one list and are never declared twice.
#![allow(non_camel_case_types)]

use std::any::Any;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ptxsan_driver::*;

use crate::{DriverTables, Embedder, Session, trace};

/// How a call ends for the program.
pub type Status<T = ()> = Result<T, CUresult>;

/// What a hook knows of the call that it stands in for.
pub struct Call<'a> {
    /// The state of the checks.
    pub session: &'static Session,
    /// The driver for ptxsan's own work, in the variants with the caller's default stream.
    pub(crate) driver: &'a Driver,
    /// The driver that the call would have reached. For the `cust` feature under `ptxsan run`, it is the interposer.
    pub(crate) next: &'a Driver,
    pub(crate) function: Function,
    forward: &'a dyn Fn(&Driver) -> CUresult,
}

impl Call<'_> {
    /// Passes the call on as it came.
    pub fn forward(&self) -> Status {
        (self.forward)(self.next).ok()
    }

    /// The stream, with a null handle replaced by the default stream that it stands for in this call.
    pub(crate) fn stream(&self, stream: CUstream) -> CUstream {
        match self.driver.default_stream() {
            DefaultStream::Legacy if stream.is_null() => CUstream::LEGACY,
            DefaultStream::PerThread if stream.is_null() => CUstream::PER_THREAD,
            _ => stream,
        }
    }

    pub(crate) fn is_captured(&self, stream: CUstream) -> bool {
        // SAFETY: hooks ask only about the streams that they were passed.
        unsafe { self.driver.is_captured(stream) }
    }

    /// Names this function in the summary, with what is not checked about it.
    pub(crate) fn note_gap(&self, reason: &str) {
        self.session.reporter().unchecked_call(self.function.name(), reason);
    }
}

/// Calls a function that has one output parameter, and returns the value that it wrote.
pub fn answer<T: Default>(ask: impl FnOnce(&mut T) -> CUresult) -> Status<T> {
    let mut value = T::default();
    ask(&mut value).ok().map(|()| value)
}

/// A function of the Driver API, as a type.
pub trait Signature: Sized {
    type Arguments: Copy + 'static;
    const FUNCTION: Function;

    /// Long tuples have no `Debug`.
    fn show(arguments: Self::Arguments) -> String;

    /// # Safety
    /// The arguments must be as NVIDIA's manual demands.
    unsafe fn forward(driver: &Driver, arguments: Self::Arguments) -> CUresult;

    /// A C function with this signature that runs `H`.
    fn entry<E: Embedder, H: Hook<Self>, const PER_THREAD: bool>() -> *mut c_void;
}

pub trait Hook<S: Signature> {
    /// # Safety
    /// The arguments must be as NVIDIA's manual demands.
    unsafe fn run(call: &Call, arguments: S::Arguments) -> Status;
}

/// Implements [`Hook`] for each function in `table/`.
pub struct Hooks;

/// Makes the call `S` as the program would, through its hook.
///
/// # Safety
/// The arguments must be as NVIDIA's manual demands.
pub unsafe fn call_hook<E: Embedder, S: Signature>(per_thread: bool, arguments: S::Arguments) -> CUresult
where
    Hooks: Hook<S>,
{
    // SAFETY: as the caller promises.
    unsafe { dispatch::<E, S, Hooks>(per_thread, arguments) }
}

unsafe fn dispatch<E: Embedder, S: Signature, H: Hook<S>>(per_thread: bool, arguments: S::Arguments) -> CUresult {
    E::dispatch(&Request {
        function: S::FUNCTION,
        default_stream: if per_thread { DefaultStream::PerThread } else { DefaultStream::Legacy },
        arguments: &arguments,
        show: &|| S::show(arguments),
        // SAFETY: the program answers for its arguments.
        forward: &|driver| unsafe { S::forward(driver, arguments) },
        // SAFETY: the program answers for its arguments.
        hook: &|call| unsafe { H::run(call, arguments) },
    })
}

/// A call to a hooked function, which an [`Embedder`] has yet to answer.
pub struct Request<'a> {
    /// The function that was called.
    pub function: Function,
    default_stream: DefaultStream,
    arguments: &'a dyn Any,
    show: &'a dyn Fn() -> String,
    forward: &'a dyn Fn(&Driver) -> CUresult,
    hook: &'a dyn Fn(&Call) -> Status,
}

impl Request<'_> {
    /// The arguments, if it is a call to `S`.
    pub fn arguments<S: Signature>(&self) -> Option<S::Arguments> {
        self.arguments.downcast_ref().copied().filter(|_| self.function == S::FUNCTION)
    }

    /// Passes the call on to `next`, unchecked.
    pub fn forward(&self, next: &DriverTables) -> CUresult {
        (self.forward)(next.get(self.default_stream))
    }

    /// Runs the hook. What it passes on unchanged goes to `next`.
    pub fn check(&self, session: &'static Session, next: &DriverTables) -> CUresult {
        let Self { function, default_stream, show, forward, hook, .. } = *self;
        let (driver, next) = (session.tables.get(default_stream), next.get(default_stream));
        let symbol = function.variant(default_stream).symbol;
        trace!("{symbol}({})", show());
        let checked = catch_unwind(AssertUnwindSafe(|| {
            if !matches!(function, Function::cuStreamQuery | Function::cuEventQuery) {
                session.runtime.queued_copies.judge_reads();
            }
            session.embedder.before_hook();
            let status = CUresult::from(hook(&Call { session, driver, next, function, forward }));
            session.embedder.after_hook(function, status);
            status
        }));
        let status = checked.unwrap_or_else(|_| {
            session.fail(format!("internal error in {symbol}; please report it"));
            CUresult::UNKNOWN
        });
        trace!("{symbol} = {status}");
        status
    }
}

macro_rules! signatures {
    ($(fn $method:ident($($arg:ident: $ty:ty),*) = $name:ident $($version:literal $symbol:ident),+;)*) => {
        /// A type for each function of the Driver API.
        #[allow(missing_docs)]
        pub mod signature {
            use super::*;
            $(
                pub struct $method;

                impl Signature for $method {
                    type Arguments = ($($ty,)*);
                    const FUNCTION: Function = Function::$method;

                    fn show(($($arg,)*): Self::Arguments) -> String {
                        <[String]>::join(&[$(format!("{:x?}", $arg)),*], ", ")
                    }

                    unsafe fn forward(driver: &Driver, ($($arg,)*): Self::Arguments) -> CUresult {
                        // SAFETY: as the caller promises.
                        unsafe { driver.$method($($arg),*) }
                    }

                    fn entry<E: Embedder, H: Hook<Self>, const PER_THREAD: bool>() -> *mut c_void {
                        unsafe extern "C" fn entry<E: Embedder, H: Hook<$method>, const PER_THREAD: bool>(
                            $($arg: $ty),*
                        ) -> CUresult {
                            // SAFETY: the program answers for its arguments.
                            unsafe { dispatch::<E, $method, H>(PER_THREAD, ($($arg,)*)) }
                        }
                        entry::<E, H, PER_THREAD> as *mut c_void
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
        $(impl crate::call::Hook<crate::call::signature::$function> for crate::call::Hooks {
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
        pub fn find<E: crate::Embedder>(variant: &ptxsan_driver::Variant) -> Option<*mut std::ffi::c_void> {
            use crate::call::{Hooks, Signature, signature};
            let per_thread = variant.default_stream == ptxsan_driver::DefaultStream::PerThread;
            match variant.function {
                $(ptxsan_driver::Function::$function if per_thread
                    => Some(signature::$function::entry::<E, Hooks, true>()),
                ptxsan_driver::Function::$function => Some(signature::$function::entry::<E, Hooks, false>()),)*
                _ => None,
            }
        }
    };
}
pub(crate) use hooks;
