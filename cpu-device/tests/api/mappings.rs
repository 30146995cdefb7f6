//! Virtual memory management.

use std::os::fd::{FromRawFd, OwnedFd};

use super::*;

const GRANULE: usize = 2 << 20;
const FILE_DESCRIPTOR: u32 = 1;

fn create(size: usize) -> u64 {
    let location = CUmemLocation::of_device(0);
    let properties =
        CUmemAllocationProp { kind: 1, requested_handle_types: FILE_DESCRIPTOR, location, ..Default::default() };
    expect!(INVALID_VALUE, cuMemCreate(&mut 0, size + 4096, &properties, 0));
    get!(cuMemCreate(size, &properties, 0))
}

fn allow(base: u64, size: usize, flags: u32) -> CUresult {
    call!(cuMemSetAccess(base, size, &CUmemAccessDesc { location: CUmemLocation::of_device(0), flags }, 1))
}

/// A mapping may span neighbouring reservations, so no other may be made beside those of a test.
static RESERVING: std::sync::Mutex<()> = std::sync::Mutex::new(());

#[test]
fn mappings_are_whole_and_lie_in_reservations() {
    let (_rig, _alone) = (Rig::new(), RESERVING.lock());
    let (base, handle): (u64, _) = (get!(cuMemAddressReserve(3 * GRANULE, 8 * GRANULE, 0, 0)), create(2 * GRANULE));
    let second = base + GRANULE as u64;
    assert!(base.is_multiple_of(8 * GRANULE as u64));
    expect!(INVALID_VALUE, cuMemMap(second + GRANULE as u64, 2 * GRANULE, 0, handle, 0));
    ok!(cuMemMap(base, 2 * GRANULE, 0, handle, 0));
    expect!(INVALID_VALUE, cuMemMap(second, GRANULE, 0, handle, 0));
    expect!(INVALID_VALUE, cuMemsetD8(base, 0, 1));
    assert_eq!([3, 2].map(|count| allow(base, count * GRANULE, 3)), [CUresult::INVALID_VALUE, CUresult::SUCCESS]);
    expect!(INVALID_VALUE, cuMemsetD8(second, 0, GRANULE + 1));
    expect!(INVALID_VALUE, cuMemUnmap(base, GRANULE));
    expect!(INVALID_VALUE, cuMemAddressFree(base, 3 * GRANULE));
    expect!(INVALID_VALUE, cuMemFree(base));

    ok!(cuMemRelease(handle));
    expect!(INVALID_VALUE, cuMemRelease(handle));
    let retained: u64 = get!(cuMemRetainAllocationHandle(second as *mut c_void));
    assert_eq!(retained, handle);
    ok!(cuMemRelease(retained));
    ok!(cuMemUnmap(base, 2 * GRANULE));
    ok!(cuMemAddressFree(base, 3 * GRANULE));
}

#[test]
fn an_imported_handle_has_the_same_bytes_and_a_read_only_mapping_faults() {
    let _alone = RESERVING.lock();
    let rig = Rig::new();
    let (base, handle, mut descriptor): (u64, _, i32) =
        (get!(cuMemAddressReserve(2 * GRANULE, 0, 0, 0)), create(GRANULE), -1);
    ok!(cuMemExportToShareableHandle((&raw mut descriptor).cast(), handle, FILE_DESCRIPTOR, 0));
    let imported: u64 = get!(cuMemImportFromShareableHandle(descriptor as usize as *mut c_void, FILE_DESCRIPTOR));
    drop(unsafe { OwnedFd::from_raw_fd(descriptor) });
    let alias = base + GRANULE as u64;
    for (address, handle, flags) in [(base, handle, 3), (alias, imported, 1)] {
        ok!(cuMemMap(address, GRANULE, 0, handle, 0));
        assert_eq!(allow(address, GRANULE, flags), CUresult::SUCCESS);
    }
    assert_eq!(rig.launch(2, 0, CUstream::NULL, 21, base), CUresult::SUCCESS);
    assert_eq!(read(alias), [42]);
    assert_eq!(rig.launch(1, 0, CUstream::NULL, 1, alias), CUresult::SUCCESS);
    expect!(ILLEGAL_ADDRESS, cuCtxSynchronize());
}

#[test]
fn a_process_cannot_open_its_own_handle() {
    let rig = Rig::new();
    rig.add(CUstream::NULL, 5);
    let handle: CUipcMemHandle = get!(cuIpcGetMemHandle(rig.word));
    assert_eq!(read(rig.word), [5]);
    expect!(INVALID_CONTEXT, cuIpcOpenMemHandle(&mut 0, handle, 1));
    expect!(INVALID_VALUE, cuIpcOpenMemHandle(&mut 0, CUipcMemHandle::default(), 1));
    expect!(INVALID_VALUE, cuIpcCloseMemHandle(rig.word));
}
