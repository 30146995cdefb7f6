//! The hooked functions that copy to and from arrays, between contexts or in batches.

use ptxsan_driver::{CUDA_MEMCPY3D, CUarray, CUmemorytype, CUstream, Memcpy3DSide};
use ptxsan_host_rt::{Need, Span};

use crate::call::{Call, Status};
use crate::copies::When::{self, Now, On, Queued};
use crate::{copies, order};

crate::call::hooks! { |call|
    cuMemcpyHtoA(to, _, from, size) => row(call, array(to), host(from as u64), size, Now);
    cuMemcpyHtoAAsync(to, _, from, size, on) => row(call, array(to), host(from as u64), size, On(on));
    cuMemcpyAtoH(to, from, _, size) => row(call, host(to as u64), array(from), size, Now);
    cuMemcpyAtoHAsync(to, from, _, size, on) => row(call, host(to as u64), array(from), size, On(on));
    cuMemcpyDtoA(to, _, from, size) => row(call, array(to), device(from), size, Now);
    cuMemcpyAtoD(to, from, _, size) => row(call, device(to), array(from), size, Now);
    cuMemcpyAtoA(_, _, _, _, _) => order::work(call, CUstream::NULL);

    cuMemcpy3DPeer(copy) => copies::between_contexts(call, || copies::pitched(call, copy.as_ref().copied(), Now));
    cuMemcpy3DPeerAsync(copy, on) => copies::pitched(call, copy.as_ref().copied(), On(on));

    cuMemcpyBatchAsync_v1(to, from, sizes, count, _, _, _, _, on) => batch(call, to, from, sizes, count, on);
    cuMemcpyBatchAsync(to, from, sizes, count, _, _, _, on) => batch(call, to, from, sizes, count, on);
    cuMemPrefetchBatchAsync(_, _, _, _, _, _, _, on) => order::work(call, on);
    cuMemDiscardBatchAsync(_, _, _, _, on) => order::work(call, on);
    cuMemDiscardAndPrefetchBatchAsync(_, _, _, _, _, _, _, on) => order::work(call, on);
}

/// The driver holds this side to the array's bounds.
fn array(array: CUarray) -> Memcpy3DSide {
    Memcpy3DSide::in_array(array, 0, 0)
}

fn host(address: u64) -> Memcpy3DSide {
    Memcpy3DSide::linear(CUmemorytype::HOST, address, 0, 1)
}

fn device(address: u64) -> Memcpy3DSide {
    Memcpy3DSide::linear(CUmemorytype::DEVICE, address, 0, 1)
}

fn row(call: &Call, to: Memcpy3DSide, from: Memcpy3DSide, size: usize, when: When) -> Status {
    copies::pitched(call, Some(CUDA_MEMCPY3D::row(to, from, size)), when)
}

/// A batch is one piece of work, and the call never waits for it.
unsafe fn batch(call: &Call, to: *mut u64, from: *mut u64, sizes: *mut usize, count: usize, on: CUstream) -> Status {
    if to.is_null() || from.is_null() || sizes.is_null() {
        return call.forward();
    }
    // SAFETY: the program passes `count` of each.
    let one = |at| unsafe { Span::of_linear((*to.add(at), Need::Any), (*from.add(at), Need::Any), *sizes.add(at)) };
    copies::transfer(call, &(0..count).flat_map(one).collect::<Vec<_>>(), Queued(on))
}
