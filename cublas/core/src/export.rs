//! How a function gets exported. The macros expand in the package that has the soname.

use ptxsan_driver::CUstream;

use crate::{ComputeType, DataType, Operation, Result, require};

/// Exports a function under the library's symbol version. Its body has its own name as `NAME`.
#[macro_export]
macro_rules! export {
    ($name:expr, ($($parameter:tt: $ty:ty),*) -> $result:ty $body:block) => {
        const _: () = {
            #[allow(dead_code)]
            const NAME: $crate::Name = $crate::Name { function: $name, library: env!("SONAME") };

            #[unsafe(export_name = $name)]
            unsafe extern "C" fn exported($($parameter: $ty),*) -> $result $body
        };
        #[cfg(versioned)]
        std::arch::global_asm!(concat!(".symver ", $name, ", ", $name, "@@@", env!("SONAME")));
    };
}

/// Exports functions that return a status. A body gives a [`Result`](crate::Result).
#[macro_export]
macro_rules! functions {
    ($(fn $name:ident($($parameter:tt: $ty:ty),* $(,)?) $body:block)*) => {$(
        $crate::export!(stringify!($name), ($($parameter: $ty),*) -> $crate::Status {
            #[allow(unused_unsafe, unused_braces)]
            // SAFETY: the caller keeps to NVIDIA's manual, which is all that a body asks of its pointers.
            NAME.run(&mut || unsafe { $body })
        });
    )*};
}

/// Exports functions twice: with `int` for `Int`, and as `NAME_64` with `int64_t`. A body has each `Int` as an `i64`.
///
/// After the names, which share the body, each may have a value for the constant `T`.
#[macro_export]
macro_rules! routines {
    ($(fn $($name:ident $(<$type:ident>)?)|+ ($($parameters:tt)*) $body:block)*) => {$(
        $crate::routines!(@names [$($name [$($type)?])+] ($($parameters)*) $body);
    )*};
    (@names [$($name:ident $type:tt)+] $parameters:tt $body:block) => {$(
        $crate::routines!(@one stringify!($name), i32 $type $parameters $body);
        $crate::routines!(@one concat!(stringify!($name), "_64"), i64 $type $parameters $body);
    )+};
    (@one $name:expr, $int:ident [$($type:ident)?] ($($parameter:ident: $ty:ty),* $(,)?) $body:block) => {
        const _: () = {
            type Int = $int;
            const NAME: $crate::Name = $crate::Name { function: $name, library: env!("SONAME") };
            $(const T: $crate::DataType = $crate::DataType::$type;)?

            #[unsafe(export_name = $name)]
            unsafe extern "C" fn exported($($parameter: $ty),*) -> $crate::Status {
                $(let $parameter = $crate::Widen::widen($parameter);)*
                #[allow(unused_unsafe, unused_braces)]
                // SAFETY: the caller keeps to NVIDIA's manual, which is all that a body asks of its pointers.
                NAME.run(&mut || unsafe { $body })
            }
        };
        #[cfg(versioned)]
        std::arch::global_asm!(concat!(".symver ", $name, ", ", $name, "@@@", env!("SONAME")));
    };
}

/// Exports functions that fail by name, so that a program that imports one still starts. Each name is exported with
/// the library's prefix before it, once for each suffix of its group.
#[macro_export]
macro_rules! missing {
    ($prefix:literal; $($suffixes:tt { $($name:ident)* })*) => {$($(
        $crate::missing!(@one $prefix $name $suffixes);
    )*)*};
    (@one $prefix:literal $name:ident [$($suffix:literal)*]) => {$(
        $crate::export!(concat!($prefix, stringify!($name), $suffix), () -> $crate::Status { NAME.fail() });
    )*};
}

/// Makes the arguments of a function and of its `_64` form the same.
pub trait Widen {
    /// The type in the `_64` form.
    type Wide;

    /// The same value.
    fn widen(self) -> Self::Wide;
}

macro_rules! widen {
    ($($narrow:ty => $wide:ty),*) => {$(
        impl Widen for $narrow {
            type Wide = $wide;

            fn widen(self) -> $wide {
                <$wide>::from(self)
            }
        }
    )*};
}
widen!(i32 => i64, i64 => Self, u64 => Self);
widen!(CUstream => Self, DataType => Self, ComputeType => Self, Operation => Self);

/// Writes a result.
///
/// # Safety
/// `out` is null or valid for a write.
pub unsafe fn put<T>(out: *mut T, value: T) -> Result {
    require(!out.is_null(), "place for its result")?;
    // SAFETY: the caller promises that.
    unsafe { out.write_unaligned(value) };
    Ok(())
}
