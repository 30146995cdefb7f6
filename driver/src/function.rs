//! The list as data, for whoever answers `cuGetProcAddress` or exports the driver's symbols.

use std::ffi::CStr;
use std::sync::LazyLock;

use crate::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;

/// What a null stream, or the lack of a stream parameter, means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DefaultStream {
    /// [`CUstream::LEGACY`](crate::CUstream::LEGACY).
    Legacy,
    /// [`CUstream::PER_THREAD`](crate::CUstream::PER_THREAD).
    PerThread,
}

impl DefaultStream {
    /// The flags with which `cuGetProcAddress` is asked for such a variant.
    pub fn flags(self) -> u64 {
        match self {
            Self::Legacy => 0,
            Self::PerThread => CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM,
        }
    }
}

/// One entry point of a [`Function`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variant {
    /// The function that it belongs to.
    pub function: Function,
    /// The name that `cuGetProcAddress` takes.
    pub name: &'static CStr,
    /// The CUDA version that brought it, as 1000 * major + 10 * minor.
    pub version: i32,
    /// The symbol that `libcuda.so.1` exports.
    pub symbol: &'static str,
    /// Whether this is the `_ptds` or `_ptsz` variant.
    pub default_stream: DefaultStream,
}

macro_rules! declare {
    ($(fn $method:ident($($arg:ident: $ty:ty),*) = $name:ident $version:literal $symbol:ident
        $(, $per_thread_version:literal $per_thread_symbol:ident)?;)*) => {
        /// One signature of the Driver API.
        #[allow(missing_docs)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($method,)*
        }

        impl Function {
            /// All of them, in the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$method,)*];

            /// The legacy variant, then the per-thread one if there is any.
            pub fn variants(self) -> &'static [Variant] {
                match self {
                    $(Self::$method => const { &[
                        variant(Self::$method, concat!(stringify!($name), "\0"), $version, stringify!($symbol), false),
                        $(variant(
                            Self::$method,
                            concat!(stringify!($name), "\0"),
                            $per_thread_version,
                            stringify!($per_thread_symbol),
                            true,
                        ),)?
                    ] },)*
                }
            }
        }
    };
}
for_each_function!(declare);

const fn variant(function: Function, name: &'static str, version: i32, symbol: &'static str, own: bool) -> Variant {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("the macro ends each name with a NUL") };
    let default_stream = if own { DefaultStream::PerThread } else { DefaultStream::Legacy };
    Variant { function, name, version, symbol, default_stream }
}

impl Function {
    /// The name in the manual, with no version suffix.
    pub fn name(self) -> &'static str {
        self.variants()[0].name.to_str().unwrap_or_default()
    }

    /// The variant for that default stream, or the only one.
    pub fn variant(self, default_stream: DefaultStream) -> &'static Variant {
        let variants = self.variants();
        variants.iter().find(|variant| variant.default_stream == default_stream).unwrap_or(&variants[0])
    }
}

impl Variant {
    /// Every entry point in the list.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        Function::ALL.iter().flat_map(|function| function.variants())
    }

    /// The entry point that `cuGetProcAddress` picks for these arguments.
    pub fn look_up(name: &CStr, version: i32, flags: u64) -> Option<&'static Self> {
        let per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM != 0;
        // Every process looks up every function as it starts.
        static BY_NAME: LazyLock<Vec<&Variant>> = LazyLock::new(|| {
            let mut all = Vec::from_iter(Variant::all());
            all.sort_by_key(|variant| variant.name);
            all
        });
        let named = BY_NAME[BY_NAME.partition_point(|variant| variant.name < name)..].iter().copied();
        named
            .take_while(|variant| variant.name == name)
            .filter(|variant| variant.version <= version)
            .filter(|variant| per_thread || variant.default_stream == DefaultStream::Legacy)
            .max_by_key(|variant| (variant.version, variant.default_stream == DefaultStream::PerThread))
    }

    /// The entry point that is exported as `symbol`.
    pub fn exported_as(symbol: &str) -> Option<&'static Self> {
        Self::all().find(|variant| variant.symbol == symbol)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn symbol(name: &CStr, version: i32, flags: u64) -> Option<&'static str> {
        Variant::look_up(name, version, flags).map(|variant| variant.symbol)
    }

    #[test]
    fn a_look_up_takes_the_newest_version_that_is_old_enough() {
        assert_eq!(symbol(c"cuCtxCreate", 11030, 0), Some("cuCtxCreate_v2"));
        assert_eq!(symbol(c"cuCtxCreate", 12040, 0), Some("cuCtxCreate_v3"));
        assert_eq!(symbol(c"cuCtxCreate", 13000, 0), Some("cuCtxCreate_v4"));
        assert_eq!(symbol(c"cuMemAllocAsync", 11010, 0), None);
        assert_eq!(symbol(c"", 13000, 0), None);
    }

    #[test]
    fn the_per_thread_flag_falls_back_to_the_only_variant() {
        assert_eq!(symbol(c"cuLaunchKernel", 7000, 2), Some("cuLaunchKernel_ptsz"));
        assert_eq!(symbol(c"cuLaunchKernel", 13000, 1), Some("cuLaunchKernel"));
        assert_eq!(symbol(c"cuMemAlloc", 3020, 2), Some("cuMemAlloc_v2"));
    }

    #[test]
    fn every_variant_is_found_by_its_own_keys() {
        for variant in Variant::all() {
            assert_eq!(Variant::look_up(variant.name, variant.version, variant.default_stream.flags()), Some(variant));
            assert_eq!(Variant::exported_as(variant.symbol), Some(variant));
        }
    }
}
