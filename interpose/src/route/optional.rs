//! The queries and debugging calls that the CPU device lacks, and that a program can do without. They return "not
//! supported", as they do on the GPUs and systems that lack them, and the run does not fail for that.

/// Each by the start of its name.
const OPTIONAL: [&str; 20] = [
    "cuCheckpointProcessGet",
    "cuCoredump",
    "cuCtxGetDevResource",
    "cuCtxGetExecAffinity",
    "cuDeviceGetDevResource",
    "cuDeviceGetLuid",
    "cuDeviceGetNvSciSyncAttributes",
    "cuDriverGetGpuCodeIsaVersion",
    "cuFuncGetParamCount",
    "cuGLGetDevices",
    "cuGraphExecGetId",
    "cuGraphGetId",
    "cuGraphNodeGet",
    "cuKernelGetParamCount",
    "cuMemGetAttribute",
    "cuMemGetHandleForAddressRange",
    "cuMulticastGetGranularity",
    "cuProfilerInitialize",
    "cuStreamGetDevResource",
    "cuVDPAUGetDevice",
];

pub fn includes(symbol: &str) -> bool {
    OPTIONAL.iter().any(|start| symbol.starts_with(start))
}
