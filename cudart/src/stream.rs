//! Streams and events.

use crate::prelude::*;

functions! {
    cu = context;

    fn cudaStreamCreate(stream: *mut CUstream) { cu.cuStreamCreate(stream, 0) }
    fn cudaStreamCreateWithFlags(stream: *mut CUstream, flags: c_uint) { cu.cuStreamCreate(stream, flags) }
    fn cudaStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int) {
        cu.cuStreamCreateWithPriority(stream, flags, priority)
    }
    fn cudaStreamDestroy(stream: CUstream) { cu.cuStreamDestroy(stream) }
    fn cudaStreamQuery | cudaStreamQuery_ptsz (stream: CUstream) { cu.cuStreamQuery(stream) }
    fn cudaStreamSynchronize | cudaStreamSynchronize_ptsz (stream: CUstream) { cu.cuStreamSynchronize(stream) }
    fn cudaStreamWaitEvent | cudaStreamWaitEvent_ptsz (stream: CUstream, event: CUevent, flags: c_uint) {
        cu.cuStreamWaitEvent(stream, event, flags)
    }
    fn cudaStreamAddCallback | cudaStreamAddCallback_ptsz
        (stream: CUstream, callback: CUstreamCallback, data: *mut c_void, flags: c_uint) {
        cu.cuStreamAddCallback(stream, callback, data, flags)
    }
    fn cudaLaunchHostFunc | cudaLaunchHostFunc_ptsz (stream: CUstream, function: CUhostFn, data: *mut c_void) {
        cu.cuLaunchHostFunc(stream, function, data)
    }
    fn cudaStreamGetFlags | cudaStreamGetFlags_ptsz (stream: CUstream, flags: *mut c_uint) {
        cu.cuStreamGetFlags(stream, flags)
    }
    fn cudaStreamGetPriority | cudaStreamGetPriority_ptsz (stream: CUstream, priority: *mut c_int) {
        cu.cuStreamGetPriority(stream, priority)
    }
    fn cudaStreamGetId | cudaStreamGetId_ptsz (stream: CUstream, id: *mut u64) { cu.cuStreamGetId(stream, id) }
    fn cudaStreamGetDevice | cudaStreamGetDevice_ptsz (stream: CUstream, device: *mut CUdevice) {
        cu.cuStreamGetDevice(stream, device)
    }
    fn cudaStreamGetAttribute | cudaStreamGetAttribute_ptsz
        (stream: CUstream, id: CUlaunchAttributeID, value: *mut CUlaunchAttributeValue) {
        cu.cuStreamGetAttribute(stream, id, value)
    }
    fn cudaStreamSetAttribute | cudaStreamSetAttribute_ptsz
        (stream: CUstream, id: CUlaunchAttributeID, value: *const CUlaunchAttributeValue) {
        cu.cuStreamSetAttribute(stream, id, value)
    }
    fn cudaStreamCopyAttributes | cudaStreamCopyAttributes_ptsz (to: CUstream, from: CUstream) {
        cu.cuStreamCopyAttributes(to, from)
    }

    fn cudaEventCreate(event: *mut CUevent) { cu.cuEventCreate(event, 0) }
    fn cudaEventCreateWithFlags(event: *mut CUevent, flags: c_uint) { cu.cuEventCreate(event, flags) }
    fn cudaEventDestroy(event: CUevent) { cu.cuEventDestroy(event) }
    fn cudaEventRecord | cudaEventRecord_ptsz (event: CUevent, stream: CUstream) { cu.cuEventRecord(event, stream) }
    fn cudaEventRecordWithFlags | cudaEventRecordWithFlags_ptsz (event: CUevent, stream: CUstream, flags: c_uint) {
        cu.cuEventRecordWithFlags(event, stream, flags)
    }
    fn cudaEventQuery(event: CUevent) { cu.cuEventQuery(event) }
    fn cudaEventSynchronize(event: CUevent) { cu.cuEventSynchronize(event) }
    fn cudaEventElapsedTime(out: *mut f32, start: CUevent, end: CUevent) { cu.cuEventElapsedTime(out, start, end) }
    #[cfg(feature = "cuda-12")]
    fn cudaEventElapsedTime_v2(out: *mut f32, start: CUevent, end: CUevent) {
        cu.cuEventElapsedTime_v2(out, start, end)
    }
}
