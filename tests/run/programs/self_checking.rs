//! Tests as a user of the library and of the `cust` feature writes them. `rust.rs` runs them with ptxsan as the runner.
#![cfg(test)]

use std::sync::{Barrier, LazyLock};

use cust::prelude::*;
use ptxsan::{Device, Kind, Options, Shape};

const PTX: &str = ".version 7.0\n.target sm_75\n.address_size 64
    .visible .entry fill(.param .u64 out) {
        .reg .b32 %r; .reg .b64 %d<2>;
        ld.param.u64 %d0, [out]; mov.u32 %r, %tid.x; mad.wide.u32 %d1, %r, 4, %d0; st.global.u32 [%d1], %r; ret;
    }";

fn checks() -> Device {
    Device::for_cust(&cust::quick_init().unwrap(), &Options::default()).unwrap()
}

fn load() -> Module {
    Module::from_ptx(PTX, &[]).unwrap()
}

/// Has this many threads write to a buffer of 8 elements.
fn fill(module: &Module, threads: u32) {
    let _context = cust::quick_init().unwrap();
    let (stream, buffer) =
        (Stream::new(StreamFlags::NON_BLOCKING, None).unwrap(), DeviceBuffer::<u32>::zeroed(8).unwrap());
    // SAFETY: the kernel takes one pointer, and a write past the buffer is skipped.
    unsafe { launch!(module.fill<<<1, threads, 0, stream>>>(buffer.as_device_ptr())).unwrap() };
    stream.synchronize().unwrap();
    assert_eq!(buffer.as_host_vec().unwrap(), [0, 1, 2, 3, 4, 5, 6, 7]);
}

fn drained_kinds(checks: &Device) -> Vec<Kind> {
    checks.drain().unwrap().reports.iter().map(|report| report.kind).collect()
}

#[test]
fn library_returns_its_reports() {
    let device = Device::open(&Options::default()).unwrap();
    let (kernel, buffer) = (device.load(PTX).unwrap().kernel("fill").unwrap(), device.alloc::<u32>(8).unwrap());
    let reports = |threads| kernel.launch(Shape::linear(1, threads), &[buffer.arg()]).unwrap().reports.len();
    assert_eq!([8, 9].map(reports), [0, 1]);
}

#[test]
fn own_context_and_launches() {
    let context = cust::quick_init().unwrap();
    let module = Module::from_ptx(ptxsan::instrument(PTX, &Options::default()).unwrap(), &[]).unwrap();
    let (stream, pool) = (Stream::new(StreamFlags::DEFAULT, None).unwrap(), DeviceBuffer::<u32>::zeroed(64).unwrap());
    // SAFETY: the context and the module outlive the device, and the kernel stays in the pool. cust's `Module` is its
    // handle alone.
    unsafe {
        let device = Device::from_context(context.as_raw().cast(), &Options::default()).unwrap();
        let _attached = device.attach(std::mem::transmute_copy(&module)).unwrap();
        device.register(pool.as_device_ptr().as_raw(), 32).unwrap();
        launch!(module.fill<<<1, 9, 0, stream>>>(pool.as_device_ptr())).unwrap();
        assert_eq!(drained_kinds(&device), [Kind::OutOfBounds]);
    }
}

/// Four tests launch before any drains, and the correct one drains first.
fn in_parallel(launch: impl FnOnce(), is_correct: bool) -> Vec<Kind> {
    static STEP: Barrier = Barrier::new(4);
    launch();
    STEP.wait();
    let early = is_correct.then(|| drained_kinds(&SHARED.0));
    STEP.wait();
    early.unwrap_or_else(|| drained_kinds(&SHARED.0))
}

static SHARED: LazyLock<(Device, Module)> = LazyLock::new(|| (checks(), load()));

#[test]
fn parallel_correct() {
    assert_eq!(in_parallel(|| fill(&SHARED.1, 8), true), []);
}

#[test]
fn parallel_overflows() {
    assert_eq!(in_parallel(|| fill(&SHARED.1, 9), false), [Kind::OutOfBounds]);
}

#[test]
fn parallel_overflows_at_the_same_line() {
    assert_eq!(in_parallel(|| fill(&SHARED.1, 9), false), [Kind::OutOfBounds]);
}

#[test]
fn parallel_overflows_in_a_thread() {
    let (_checks, module) = (checks(), load());
    let in_thread = || std::thread::scope(|scope| drop(scope.spawn(|| fill(&module, 9))));
    assert_eq!(in_parallel(in_thread, false), [Kind::OutOfBounds]);
}

#[test]
fn module_from_before_the_checks() {
    let _context = cust::quick_init().unwrap();
    let (module, checks) = (load(), checks());
    fill(&module, 8);
    assert_eq!(drained_kinds(&checks), []);
}

#[test]
fn stream_order_is_followed() {
    let (checks, module) = (checks(), load());
    let [first, second] = [(); 2].map(|()| Stream::new(StreamFlags::NON_BLOCKING, None).unwrap());
    for (user, expected) in [(&first, &[][..]), (&second, &[Kind::StreamOrder])] {
        // SAFETY: the kernel takes one pointer, and freed memory stays in the quarantine.
        unsafe {
            let buffer = DeviceBuffer::<u32>::uninitialized_async(8, &first).unwrap();
            first.synchronize().unwrap();
            launch!(module.fill<<<1, 8, 0, user>>>(buffer.as_device_ptr())).unwrap();
            buffer.drop_async(&first).unwrap();
        }
        assert_eq!(drained_kinds(&checks), expected);
    }
}

#[test]
fn fatbin_is_checked() {
    let checks = checks();
    let fatbin = std::fs::read(std::env::var("FILL_FATBIN").unwrap()).unwrap();
    fill(&Module::from_fatbin(fatbin, &[]).unwrap(), 9);
    assert_eq!(drained_kinds(&checks), [Kind::OutOfBounds]);
}

#[test]
fn never_drained() {
    let _checks = checks();
    fill(&load(), 9);
}
