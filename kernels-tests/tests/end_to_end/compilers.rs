//! PTX from the other compilers, with each one's way of recording lines.

use ptxsan::Access::{Read, Write};
use ptxsan::Shape;

use crate::expect::{Fault, out_of_bounds};
use crate::mode::Mode;
use crate::rig::{Rig, counting};
use crate::source::{CLANG, NVCC_12, RUSTC, TRITON_ADD, TRITON_SOFTMAX};

cases!(optimized: nvcc_12_for_sm_52, clang, rustc_through_core, triton_add);
cases!([inline_recover, calls_recover]: rustc_own_line, rustc_slice_in_a_function, triton_softmax);

fn portable(t: &Rig, inlined_read: Fault) {
    let (y, x, out) = (t.buffer(&[1f32; 4]), t.buffer(&[2f32; 3]), t.buffer(&[0u32; 32]));
    t.passes("saxpy", 3, args![y, x, 3f32]);
    assert_eq!(t.read(&y), [7.0, 7.0, 7.0, 1.0]);
    t.passes("rotate", 32, args![out, 32u32]);
    assert_eq!(t.read(&out)[29..], [30, 31, 0]);
    t.faults("saxpy", 4, args![y, x, 3f32], inlined_read);
    if t.mode.recover {
        t.faults("rotate", 32, args![out, 33u32], out_of_bounds(Read, 4, 128, 128).shared().at("rotate-read"));
        t.faults("iota", 33, args![out], out_of_bounds(Write, 4, 128, 128).at("iota-write"));
    }
}

fn nvcc_12_for_sm_52(mode: Mode) {
    portable(&Rig::new(mode, NVCC_12), out_of_bounds(Read, 4, 12, 12).at("saxpy-read").at("saxpy-call"));
}

fn clang(mode: Mode) {
    // When it optimizes, clang says what was inlined where only in comments.
    portable(&Rig::new(mode, CLANG), out_of_bounds(Read, 4, 12, 12).at("saxpy-read").at("saxpy-call"));
}

fn rustc_own_line(mode: Mode) {
    let t = Rig::new(mode, RUSTC);
    let (y, x) = (t.buffer(&[1f32; 4]), t.buffer(&[2f32; 3]));
    t.passes("saxpy", 3, args![y, x, 3f32]);
    assert_eq!(t.read(&y), [7.0, 7.0, 7.0, 1.0]);
    t.faults("saxpy", 4, args![y, x, 3f32], out_of_bounds(Read, 4, 12, 12).at("saxpy-read"));
}

fn rustc_through_core(mode: Mode) {
    let t = Rig::new(mode, RUSTC);
    let out = t.buffer(&[9u32; 3]);
    t.passes("iota", 3, args![out]);
    assert_eq!(t.read(&out), [0, 1, 2]);
    let report = t.faults("iota", 4, args![out], out_of_bounds(Write, 4, 12, 12).at("iota-write"));
    assert!(report.frames[0].file.as_ref().is_some_and(|file| file.contains("core/src/ptr")), "{report:#?}");
}

fn rustc_slice_in_a_function(mode: Mode) {
    let t = Rig::new(mode, RUSTC);
    let (out, values) = (t.buffer(&[0u32]), t.buffer(&counting(6)));
    t.passes("checksum", 1, args![out, values, 6u64]);
    assert_eq!(t.read(&out), [7]);
    let expected = out_of_bounds(Read, 4, 24, 24).at("total-read").at("checksum-call");
    let report = t.faults("checksum", 1, args![out, values, 7u64], expected);
    assert_eq!(report.location().and_then(|frame| frame.function.as_deref()), Some("rust_kernels::total"));
}

// Triton adds two scratch pointers, which these kernels do not use, to every signature.
fn triton_add(mode: Mode) {
    let t = Rig::new(mode, TRITON_ADD);
    let (out, x) = (t.buffer(&[0f32; 100]), t.buffer(&[2f32; 101]));
    t.passes("add", 128, args![out, x, x, 100i32, 0u64, 0u64]);
    assert_eq!(t.read(&out), [4.0; 100]);
    t.faults("add", 128, args![out, x, x, 101i32, 0u64, 0u64], out_of_bounds(Write, 4, 400, 400).at("add-write"));
}

fn triton_softmax(mode: Mode) {
    let t = Rig::new(mode, TRITON_SOFTMAX);
    let (out, x) = (t.buffer(&[0f32; 65]), t.buffer(&[2f32; 64]));
    let shape = Shape::linear(1, 128).shared(16);
    t.passes("softmax", shape, args![out, x, 64i32, 0u64, 0u64]);
    assert!(t.read(&out)[..64].iter().all(|share| (share - 1.0 / 64.0).abs() < 1e-6));
    t.faults("softmax", shape, args![out, x, 65i32, 0u64, 0u64], out_of_bounds(Read, 4, 256, 256).at("softmax-read"));
}
