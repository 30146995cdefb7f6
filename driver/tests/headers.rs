//! Holds our declarations against NVIDIA's headers, by having nvcc compile assertions made from them.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::fs;
use std::mem::offset_of;
use std::path::Path;

use ptxsan_driver::*;

fn assert_in_cpp(name: &str, conditions: impl IntoIterator<Item = String>) {
    const PRELUDE: &str = "#include <cudaTypedefs.h>\n#include <cstddef>\n#include <type_traits>\n\
        template <size_t... N> struct Sizes {};\n\
        template <class... A> Sizes<sizeof(A)...> sizes(CUresult (*)(A...));\n";
    let assertions: String = conditions.into_iter().map(|condition| format!("static_assert({condition});\n")).collect();
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name).with_extension("cpp");
    fs::write(&path, PRELUDE.to_owned() + &assertions).unwrap();
    ptxsan_test_toolkit::nvcc(&path, &["-c", "-std=c++17", "-w", "-D__CUDA_API_VERSION_INTERNAL"]);
}

/// The profiler's header is not in the toolkit that the tests use.
fn is_in_header(variant: &Variant) -> bool {
    variant.symbol.starts_with("cu") && !variant.symbol.starts_with("cuProfiler")
}

fn typedef(variant: &Variant) -> String {
    let per_thread = variant.default_stream == DefaultStream::PerThread;
    let suffix = if per_thread { &variant.symbol[variant.symbol.len() - "_ptsz".len()..] } else { "" };
    format!("PFN_{}_v{}{suffix}", variant.function.name(), variant.version)
}

#[test]
fn every_variant_has_parameters_of_the_sizes_in_the_header() {
    macro_rules! sizes {
        ($(fn $method:ident($($arg:ident: $ty:ty),*) = $name:ident $($version:literal $symbol:ident),+;)*) => {
            [$(vec![$(size_of::<$ty>().to_string()),*]),*]
        };
    }
    let sizes = for_each_function!(sizes);
    let condition = |variant: &Variant| {
        let sizes = sizes[variant.function as usize].join(", ");
        format!("std::is_same_v<decltype(sizes({}())), Sizes<{sizes}>>", typedef(variant))
    };
    assert_in_cpp("signatures", Variant::all().filter(|variant| is_in_header(variant)).map(condition));
}

#[test]
fn no_listed_name_has_a_newer_version_that_is_not_listed() {
    let header = fs::read_to_string(ptxsan_test_toolkit::home().join("include/cudaTypedefs.h")).unwrap();
    let listed: Vec<_> = Variant::all().filter(|variant| is_in_header(variant)).map(typedef).collect();
    for variant in Variant::all().filter(|variant| is_in_header(variant)) {
        let start = format!("PFN_{}_v", variant.function.name());
        for rest in header.split(&start).skip(1).map(|rest| rest.split(')').next().unwrap()) {
            let version: i32 = rest.split('_').next().unwrap().parse().unwrap();
            assert!(version < variant.version || listed.contains(&format!("{start}{rest}")), "{start}{rest}");
        }
    }
}

#[test]
fn structures_are_laid_out_as_in_the_header() {
    macro_rules! layouts {
        ($($name:ident { $($($ours:ident).+ = $theirs:ident),* })*) => {
            [$(
                format!("sizeof({}) == {}", stringify!($name), size_of::<$name>()),
                $(format!("offsetof({}) == {}", stringify!($name, $theirs), offset_of!($name, $($ours).+)),)*
            )*]
        };
    }
    let conditions = layouts! {
        CUuuid {} CUipcMemHandle {} CUmemAccessDesc { flags = flags } CUctxCreateParams { cig_params = cigParams }
        CUmemAllocationProp { alloc_flags = allocFlags } CUmemPoolProps { location = location, max_size = maxSize }
        CUlaunchAttribute { value = value } CUlaunchConfig { block = blockDimX, stream = hStream, num_attrs = numAttrs }
        CUDA_MEMCPY2D { src.host = srcHost, dst.device = dstDevice, dst.pitch = dstPitch, height = Height }
        CUDA_MEMCPY3D { src.memory_type = srcMemoryType, dst.z = dstZ, dst.height = dstHeight, depth = Depth }
        CUDA_KERNEL_NODE_PARAMS { v1.shared_mem_bytes = sharedMemBytes, v1.extra = extra, ctx = ctx }
        CUDA_MEMSET_NODE_PARAMS { element_size = elementSize } CUDA_HOST_NODE_PARAMS { user_data = userData }
        CUDA_MEM_ALLOC_NODE_PARAMS { dptr = dptr } CUgraphNodeParams { params = kernel }
        CUDA_RESOURCE_DESC { address = res } CUDA_TEXTURE_DESC { flags = flags, border = borderColor }
        CUgraphExecUpdateResultInfo { error_node = errorNode } CUmemcpyAttributes { flags = flags }
        CUDA_ARRAY_DESCRIPTOR { channels = NumChannels } CUDA_ARRAY3D_DESCRIPTOR { format = Format, flags = Flags }
    };
    assert_in_cpp("layouts", conditions);
}

#[test]
fn constants_have_the_values_in_the_header() {
    macro_rules! constants {
        ($($name:ident $prefix:literal)*) => {
            (0..1000).flat_map(|value| [$($name(value).name().map(|name| format!("{}{name} == {value}", $prefix))),*])
        };
    }
    let conditions = constants! {
        CUresult "CUDA_ERROR_" CUdevice_attribute "CU_DEVICE_ATTRIBUTE_" CUfunction_attribute "CU_FUNC_ATTRIBUTE_"
        CUpointer_attribute "CU_POINTER_ATTRIBUTE_" CUmemorytype "CU_MEMORYTYPE_" CUlimit "CU_LIMIT_"
        CUmemPool_attribute "CU_MEMPOOL_ATTR_" CUjit_option "CU_JIT_" CUjitInputType "CU_JIT_INPUT_"
        CUlibraryOption "CU_LIBRARY_" CUlaunchAttributeID "CU_LAUNCH_ATTRIBUTE_" CUgraphNodeType "CU_GRAPH_NODE_TYPE_"
        CUstreamCaptureMode "CU_STREAM_CAPTURE_MODE_" CUstreamCaptureStatus "CU_STREAM_CAPTURE_STATUS_"
        CUdriverProcAddressQueryResult "CU_GET_PROC_ADDRESS_" CUgraphMem_attribute "CU_GRAPH_MEM_ATTR_"
        CUmem_range_attribute "CU_MEM_RANGE_ATTRIBUTE_"
    };
    assert_in_cpp("constants", conditions.flatten().map(|condition| condition.replace("ERROR_SUCCESS", "SUCCESS")));
}
