//! Look-ups, the context stack and sticky errors.

use crate::*;

#[test]
fn every_function_is_found_and_one_that_is_missing_fails() {
    let _rig = Rig::new();
    assert!(Function::ALL.iter().all(|&function| CU.has(function)));
    assert!(CU.look_up(c"cuNoSuchThing", 13000, 0).is_null());
    expect!(NOT_SUPPORTED, cuGreenCtxDestroy(null_mut()));
    expect!(NOT_SUPPORTED, cuGetExportTable(&mut std::ptr::null(), &CUuuid::default()));
    let pageable: i32 = get!(cuDeviceGetAttribute(CUdevice_attribute::PAGEABLE_MEMORY_ACCESS, 0));
    assert_eq!(pageable, 0);
    expect!(INVALID_DEVICE, cuDeviceGet(&mut 0, 1));
    expect!(INVALID_VALUE, cuDeviceGetCount(null_mut()));
}

#[test]
fn contexts_stack_and_take_their_objects_with_them() {
    let outer = Rig::new();
    let inner = Rig::new();
    let (stream, module, word): (CUstream, _, _) = (get!(cuStreamCreate(0)), inner.module, inner.word);
    assert_eq!(outer.launch(1, 0, stream, 1, word), CUresult::INVALID_HANDLE);
    drop(inner);
    let current: CUcontext = get!(cuCtxGetCurrent());
    assert_eq!(current, outer.context);
    expect!(INVALID_HANDLE, cuStreamQuery(stream));
    expect!(INVALID_HANDLE, cuModuleUnload(module));
    ok!(cuCtxPopCurrent(null_mut()));
    expect!(INVALID_CONTEXT, cuMemAlloc(&mut 0, 4));
}

#[test]
fn a_reset_leaves_the_primary_context_dead_until_it_is_retained() {
    let _rig = Rig::new();
    let primary: CUcontext = get!(cuDevicePrimaryCtxRetain(0));
    ok!(cuCtxPushCurrent(primary));
    ok!(cuDevicePrimaryCtxReset(0));
    expect!(CONTEXT_IS_DESTROYED, cuCtxSynchronize());
    let again: CUcontext = get!(cuDevicePrimaryCtxRetain(0));
    assert_eq!(again, primary);
    ok!(cuCtxSynchronize());
}

#[test]
fn a_trap_ruins_its_context_only_and_pinned_memory_stays_readable() {
    let rig = Rig::new();
    let pinned: *mut c_void = get!(cuMemHostAlloc(4, CU_MEMHOSTALLOC_DEVICEMAP));
    for amount in [5, 0, 7] {
        let _ = rig.launch(2, 0, CUstream::NULL, amount, pinned as u64);
    }
    expect!(LAUNCH_FAILED, cuCtxSynchronize());
    expect!(LAUNCH_FAILED, cuMemAlloc(&mut 0, 4));
    assert_eq!(unsafe { *pinned.cast::<u32>() }, 10);
    let fault = unsafe { CU.last_fault(rig.context) }.unwrap();
    let kernel = fault.kernel.unwrap();
    assert_eq!((&*fault.cause, &*kernel.symbol, kernel.at_fault.lines), ("trap", "add", vec![11]));

    let next = Rig::new();
    next.add(CUstream::NULL, 3);
    assert_eq!((read(next.word), unsafe { CU.last_fault(next.context) }), ([3], None));
    assert!(CU.executed_instructions(next.context).is_some_and(|count| (5..=6).contains(&count)));
}

#[test]
fn a_kernel_cannot_touch_pageable_or_misaligned_memory() {
    let mut pageable = 0u32;
    for misaligned in [false, true] {
        let rig = Rig::new();
        let address = if misaligned { rig.word + 2 } else { &raw mut pageable as u64 };
        assert_eq!(rig.launch(1, 0, CUstream::NULL, 1, address), CUresult::SUCCESS);
        let error = if misaligned { CUresult::MISALIGNED_ADDRESS } else { CUresult::ILLEGAL_ADDRESS };
        assert_eq!(call!(cuStreamSynchronize(CUstream::NULL)), error);
    }
    assert_eq!(pageable, 0);
}
