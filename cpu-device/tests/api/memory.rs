//! Allocating, copying and filling.

use crate::*;

#[test]
fn device_memory_is_aligned_bounded_and_out_of_the_hosts_reach() {
    let rig = Rig::new();
    assert_eq!(rig.word % 256, 0);
    let total: usize = get!(cuDeviceTotalMem(0));
    for size in [total, usize::MAX] {
        expect!(OUT_OF_MEMORY, cuMemAlloc(&mut 0, size));
    }
    expect!(INVALID_VALUE, cuMemAlloc(&mut 0, 0));
    // The system reads the buffer for us, and says so if it cannot.
    let (_reader, writer) = std::io::pipe().unwrap();
    assert_eq!(unsafe { libc::write(std::os::fd::AsRawFd::as_raw_fd(&writer), rig.word as *const c_void, 4) }, -1);
}

#[test]
fn only_the_right_function_frees_and_only_from_the_start() {
    let _rig = Rig::new();
    let (device, pinned): (u64, *mut c_void) = (get!(cuMemAlloc(512)), get!(cuMemAllocHost(512)));
    expect!(INVALID_VALUE, cuMemFree(device + 256));
    expect!(INVALID_VALUE, cuMemFree(pinned as u64));
    expect!(INVALID_VALUE, cuMemFreeHost(device as *mut c_void));
    expect!(INVALID_VALUE, cuMemHostUnregister(pinned));
    ok!(cuMemFree(device));
    ok!(cuMemFreeHost(pinned));
}

#[test]
fn a_copy_must_fit_one_allocation_of_the_stated_kind() {
    let rig = Rig::new();
    let mut host = [0u32; 2];
    let pinned: *mut c_void = get!(cuMemAllocHost(2));
    expect!(INVALID_VALUE, cuMemcpyDtoH(host.as_mut_ptr().cast(), rig.word, 5));
    expect!(INVALID_VALUE, cuMemcpyHtoD(rig.word, pinned, 4));
    expect!(INVALID_VALUE, cuMemcpyHtoD(rig.word, rig.word as *const c_void, 4));
    expect!(INVALID_VALUE, cuMemcpyDtoD(rig.word, host.as_ptr() as u64, 4));
    expect!(INVALID_VALUE, cuMemcpyDtoH(null_mut(), rig.word, 4));
    expect!(INVALID_VALUE, cuMemsetD16(rig.word + 1, 0, 1));
    expect!(INVALID_VALUE, cuMemsetD32(rig.word, 0, usize::MAX));
    ok!(cuMemcpyHtoD(0, null_mut(), 0));
}

#[test]
fn pageable_memory_may_be_reused_as_soon_as_a_copy_returns() {
    let _rig = Rig::new();
    let stream = get!(cuStreamCreate(0));
    for len in [3, (1 << 20) + 77] {
        let original: Vec<u8> = (0..len).map(|index| (index % 251) as u8).collect();
        let (mut host, device) = (original.clone(), get!(cuMemAlloc(len)));
        ok!(cuMemcpyHtoDAsync(device, host.as_ptr().cast(), len, stream));
        host.fill(0);
        ok!(cuMemcpy(host.as_mut_ptr() as u64, device, len));
        assert!(host == original);
    }
}

#[test]
fn pitched_work_leaves_the_gaps_alone() {
    let _rig = Rig::new();
    let device = get!(cuMemAlloc(48));
    ok!(cuMemsetD32(device, 9, 12));
    ok!(cuMemsetD2D16(device, 12, 0x0102, 2, 4));
    let host = [1u32, 2, 3, 4];
    let src = Memcpy3DSide::linear(CUmemorytype::HOST, host.as_ptr() as u64, 8, 1);
    let dst = Memcpy3DSide { x_in_bytes: 4, y: 1, ..Memcpy3DSide::linear(CUmemorytype::DEVICE, device, 12, 2) };
    let copy = CUDA_MEMCPY3D { src, dst, width_in_bytes: 8, height: 1, depth: 2 };
    ok!(cuMemcpy3D(&copy));
    let filled = 0x0102_0102;
    assert_eq!(read(device), [filled, 9, 9, filled, 1, 2, filled, 9, 9, filled, 3, 4]);
    expect!(INVALID_VALUE, cuMemcpy3D(&CUDA_MEMCPY3D { depth: 3, ..copy }));
}

#[test]
fn kernels_reach_managed_and_registered_memory_and_freeing_waits_for_them() {
    let rig = Rig::new();
    let managed: u64 = get!(cuMemAllocManaged(4, CU_MEM_ATTACH_GLOBAL));
    let mut own = 10u32;
    let registered = (&raw mut own).cast::<c_void>();
    ok!(cuMemHostRegister(registered, 4, 0));
    expect!(HOST_MEMORY_ALREADY_REGISTERED, cuMemHostRegister(registered, 2, 0));
    for out in [managed, registered as u64] {
        assert_eq!(rig.launch(3, 0, CUstream::NULL, 2, out), CUresult::SUCCESS);
    }
    ok!(cuMemHostUnregister(registered));
    assert_eq!((own, unsafe { *(managed as *const u32) }), (16, 6));
    expect!(HOST_MEMORY_NOT_REGISTERED, cuMemHostUnregister(registered));

    let (mut is_managed, mut size) = (0u32, 0usize);
    ok!(cuPointerGetAttribute((&raw mut is_managed).cast(), CUpointer_attribute::IS_MANAGED, managed + 3));
    let base: u64 = get!(cuMemGetAddressRange(&mut size, managed + 3));
    assert_eq!((is_managed, base, size), (1, managed, 4));
}

#[test]
fn memory_freed_in_stream_order_serves_earlier_work_and_comes_back_when_needed() {
    let rig = Rig::new();
    let total: usize = get!(cuDeviceTotalMem(0));
    let stream = get!(cuStreamCreate(0));
    for _ in 0..3 {
        let most = get!(cuMemAllocAsync(total / 3 * 2, stream));
        ok!(cuMemsetD32Async(most, 1, 1, stream));
        assert_eq!(rig.launch(1, 0, stream, 4, most), CUresult::SUCCESS);
        ok!(cuMemcpyDtoDAsync(rig.word, most, 4, stream));
        ok!(cuMemFreeAsync(most, stream));
    }
    assert_eq!(read(rig.word), [5]);
}
