//! How a function gets exported: under the library's symbol version, once for each meaning of the null stream.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::prelude::*;

/// Exports functions that are not all of the usual shape. With versions, the runtimes for CUDA 12 and 13 can both
/// be loaded, and each program still binds to its own.
macro_rules! export {
    ($($(#[$meta:meta])* fn $name:ident($($parameter:tt: $ty:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$meta])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($parameter: $ty),*) $(-> $result)? $body

        $(#[$meta])*
        #[cfg(versioned)]
        std::arch::global_asm!(concat!(".symver ", stringify!($name), ", ", stringify!($name), "@@@", env!("SONAME")));
    )*};
}

/// Exports functions that return an error code, and note it as the thread's last.
///
/// `$prepare` is [`driver`] or [`context`], and the bodies have its result as `$cu`. A second name is the variant
/// for per-thread default streams. A body gives a `CUresult` or a `Result`, and may use `?`.
macro_rules! functions {
    ($cu:ident = $prepare:ident;
        $($(#[$meta:meta])* fn $name:ident $(| $per_thread:ident)? ($($parameters:tt)*) $body:block)*) => {$(
        functions!(@each $cu $prepare [$(#[$meta])*] ($($parameters)*) $body $name $($per_thread)?);
    )*};
    (@each $cu:ident $prepare:ident $metas:tt $parameters:tt $body:block $name:ident $($per_thread:ident)?) => {
        functions!(@one $cu $prepare $metas $parameters $body $name Legacy);
        $(functions!(@one $cu $prepare $metas $parameters $body $per_thread PerThread);)?
    };
    (@one $cu:ident $prepare:ident [$($meta:tt)*] ($($parameter:tt: $ty:ty),* $(,)?)
        $body:block $name:ident $stream:ident) => {
        export! {
            $($meta)*
            fn $name($($parameter: $ty),*) -> CUresult {
                #[allow(unused_unsafe, unused_variables, unused_braces, clippy::useless_conversion)]
                $crate::export::call(concat!(stringify!($name), "\0"), &mut || {
                    let $cu = $prepare(DefaultStream::$stream)?;
                    // SAFETY: the caller keeps to the Runtime API's manual, which asks of each pointer what the
                    // Driver API's does.
                    CUresult::from(unsafe { $body }).ok()
                })
            }
        }
    };
}

/// `name` ends with a NUL.
pub fn call(name: &str, body: &mut dyn FnMut() -> Result) -> CUresult {
    note_of(name, catch_unwind(AssertUnwindSafe(body)).map_or(CUresult::UNKNOWN, CUresult::from))
}

/// Writes a result.
///
/// # Safety
/// `out` is null or valid for a write.
pub unsafe fn put<T>(out: *mut T, value: T) -> Result {
    require(!out.is_null(), CUresult::INVALID_VALUE)?;
    // SAFETY: the caller promises that.
    unsafe { out.write(value) };
    Ok(())
}

/// Reads an argument.
///
/// # Safety
/// `pointer` is null or valid for a read.
pub unsafe fn get<T: Copy>(pointer: *const T) -> Result<T> {
    // SAFETY: the caller promises that.
    unsafe { pointer.as_ref() }.copied().ok_or(CUresult::INVALID_VALUE)
}

/// Gives what a driver function writes through its first argument.
macro_rules! ask {
    ($cu:ident.$function:ident($($argument:expr),*)) => {{
        let mut answer = Default::default();
        $cu.$function(&mut answer, $($argument),*).ok().map(|()| answer)
    }};
}
