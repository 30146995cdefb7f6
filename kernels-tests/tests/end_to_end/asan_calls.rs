//! PTX from LLVM's ASan pass: its calls find the faults, once, and they say whether to abort.

use ptxsan::Access::{Read, Write};

use crate::expect::out_of_bounds;
use crate::mode::Mode;
use crate::rig::Rig;
use crate::source::{ASAN_ABORT, ASAN_RECOVER};

cases!([inline_recover, calls_recover]: every_size, shared_memory_is_accepted, moves_that_overlap);
cases!(optimized: store, copy);
cases!([inline_recover, inline_abort]: set, move_from_too_little);

/// The options ask for the other mode, and the module's calls must win.
fn rig(mode: Mode) -> Rig {
    let source = if mode.recover { ASAN_RECOVER } else { ASAN_ABORT };
    let mut t = Rig::new(Mode { recover: !mode.recover, ..mode }, source);
    t.mode = mode;
    t
}

fn every_size(mode: Mode) {
    let t = rig(mode);
    for (kernel, size) in [("copy1", 1), ("copy2", 2), ("copy4", 4), ("copy8", 8), ("copy16", 16), ("copyN", 8)] {
        let (to, from) = (t.buffer(&vec![0u8; size]), t.buffer(&vec![5u8; size]));
        t.passes(kernel, 1, args![to, from]);
        assert_eq!(t.read(&to), vec![5; size]);
        let short = t.buffer(&vec![0u8; 2 * size - 1]);
        let (second, size) = (short.address() + size as u64, size as u64);
        let past = |access| out_of_bounds(access, size, size as i64, 2 * size - 1).at(kernel);
        t.faults(kernel, 1, args![second, from], past(Write));
        t.faults(kernel, 1, args![to, second], past(Read));
    }
    // The forms that take a size ask for no alignment.
    let (to, from) = (t.buffer(&[0u8; 9]), t.buffer(&[5u8; 11]));
    t.passes("copyN", 1, args![to.address() + 1, from.address() + 3]);
    assert_eq!(t.read(&to), [0, 5, 5, 5, 5, 5, 5, 5, 5]);
}

fn store(mode: Mode) {
    let t = rig(mode);
    let (to, from) = (t.buffer(&[0u32]), t.buffer(&[5u32]));
    t.passes("copy4", 1, args![to, from]);
    t.faults("copy4", 1, args![to.address() - 4, from], out_of_bounds(Write, 4, -4, 4).at("copy4"));
}

fn shared_memory_is_accepted(mode: Mode) {
    let t = rig(mode);
    let out = t.buffer(&[0u32]);
    t.passes("through_shared", 1, args![out, 31u32, 31u32]);
    assert_eq!(t.read(&out), [7]);
}

fn copy(mode: Mode) {
    let t = rig(mode);
    let (to, from) = (t.buffer(&[0u8; 5]), t.buffer(&[1u8, 2, 3, 4, 5, 6]));
    t.passes("copy_bytes", 1, args![0u64, 0u64, 0u64]);
    t.passes("copy_bytes", 1, args![to, from, 5u64]);
    assert_eq!(t.read(&to), [1, 2, 3, 4, 5]);
    t.faults("copy_bytes", 1, args![to, from, 6u64], out_of_bounds(Write, 6, 0, 5).at("copy_bytes"));
}

fn moves_that_overlap(mode: Mode) {
    let t = rig(mode);
    let p = t.buffer(&[1u8, 2, 3, 4, 5]);
    t.passes("move_bytes", 1, args![p.address() + 1, p, 4u64]);
    assert_eq!(t.read(&p), [1, 1, 2, 3, 4]);
    t.passes("move_bytes", 1, args![p, p.address() + 2, 3u64]);
    assert_eq!(t.read(&p), [2, 3, 4, 3, 4]);
}

fn move_from_too_little(mode: Mode) {
    let t = rig(mode);
    let (to, from) = (t.buffer(&[0u8; 6]), t.buffer(&[1u8; 5]));
    t.passes("move_bytes", 1, args![to, from, 5u64]);
    t.faults("move_bytes", 1, args![to, from, 6u64], out_of_bounds(Read, 6, 0, 5).at("move_bytes"));
}

fn set(mode: Mode) {
    let t = rig(mode);
    let p = t.buffer(&[0u8; 5]);
    t.passes("set_bytes", 1, args![p.address() + 1, 0x107i32, 4u64]);
    assert_eq!(t.read(&p), [0, 7, 7, 7, 7]);
    t.faults("set_bytes", 1, args![p.address() + 1, 9i32, 5u64], out_of_bounds(Write, 5, 1, 5).at("set_bytes"));
}
