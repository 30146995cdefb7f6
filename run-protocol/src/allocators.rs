//! The frameworks that divide large blocks among their arrays, and the settings of their own that stop that.

/// One framework's caching allocator.
pub struct CachingAllocator {
    /// The framework's name.
    pub framework: &'static str,
    /// Parts of the paths of libraries that show it to be in a process.
    pub libraries: &'static [&'static str],
    /// The environment variable that chooses the allocator.
    pub variable: &'static str,
    /// The value with which each array is an allocation of its own.
    pub off: &'static str,
    /// Whether `ptxsan run` turns it off unasked.
    pub is_off_by_default: bool,
}

/// CuPy is not here, since only a call turns its pool off.
pub const CACHING_ALLOCATORS: [CachingAllocator; 2] = [
    CachingAllocator {
        framework: "PyTorch",
        libraries: &["/libc10_cuda.so", "/libtorch_cuda"],
        variable: "PYTORCH_NO_CUDA_MEMORY_CACHING",
        off: "1",
        is_off_by_default: true,
    },
    CachingAllocator {
        framework: "JAX",
        libraries: &["/xla_cuda_plugin.so", "/jax_cuda", "/pjrt_c_api_gpu_plugin.so"],
        variable: "XLA_PYTHON_CLIENT_ALLOCATOR",
        off: "platform",
        is_off_by_default: false,
    },
];
