//! Faults in global memory.

use ptxsan::Access::{Atomic, Read, Write};
use ptxsan::{Checks, Kind};

use crate::expect::{fault, out_of_bounds};
use crate::mode::Mode;
use crate::rig::{Rig, counting};
use crate::source::GLOBAL;

cases!(every_mode: write_past_the_end, write_before_the_start, read_past_the_end, misaligned, null, wild);
cases!(every_mode: predicated_store, reduction, loaded_pointer, landing_in_another_allocation);
cases!([inline_recover, calls_recover, inline_recover_debug, inline_abort, inline_abort_debug, calls_abort_debug]: atomic_add);
cases!(recover: read_before_the_start, read_only_load, compare_and_swap, predicated_load, pointer_in_a_struct);
cases!(recover: empty_range_of_a_loop, invariant_address_in_a_loop, unrolled_loop, merged_at_the_end);
cases!(recover: merged_at_the_start, indexed_null, device_array, a_second_launch_counts_afresh);

fn write_past_the_end(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let p = t.buffer(&[0u32; 32]);
    t.passes("store", 32, args![p, 0i64]);
    assert_eq!(t.read(&p), [7; 32]);
    let report = t.faults("store", 32, args![p, 1i64], out_of_bounds(Write, 4, 128, 128).at("store").by_thread(31));
    assert_eq!((report.address, report.block), (p.address() + 128, Some([0, 0, 0])));
    assert_eq!(report.kernel.as_deref(), Some("store"));
    if mode.checks == Checks::Inline {
        assert_eq!(report.parameter, Some(0));
    }
}

fn write_before_the_start(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let p = t.buffer(&[0u32; 32]);
    t.passes("store", 32, args![p, 0i64]);
    t.faults("store", 32, args![p, -1i64], out_of_bounds(Write, 4, -4, 128).at("store").by_thread(0));
}

fn read_shifted(mode: Mode, kernel: &'static str, shift: i64) {
    let t = Rig::new(mode, GLOBAL);
    let (out, p) = (t.buffer(&[0u32; 32]), t.buffer(&counting(32)));
    t.passes(kernel, 32, args![out, p, 0i64]);
    assert_eq!(t.read(&out), counting(32));
    let offset = if shift < 0 { -4 } else { 128 };
    t.faults(kernel, 32, args![out, p, shift], out_of_bounds(Read, 4, offset, 128).at(kernel));
    // The thread at fault loads 0.
    let shifted = (1..=32).map(|value| (value + shift) as u32 % 33);
    t.if_recovered(&out, &shifted.collect::<Vec<_>>());
}

fn read_past_the_end(mode: Mode) {
    read_shifted(mode, "load", 1);
}

fn read_before_the_start(mode: Mode) {
    read_shifted(mode, "load", -1);
}

fn read_only_load(mode: Mode) {
    read_shifted(mode, "load_read_only", 1);
}

fn misaligned(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let p = t.buffer(&[0u32; 4]);
    t.passes("store_at_byte", 1, args![p, 4i64]);
    let expected = fault(Kind::Misaligned, Write, 4).in_object(16, 10..=10).at("store_at_byte");
    t.faults("store_at_byte", 1, args![p, 10i64], expected);
    t.if_recovered(&p, &[0, 7, 0, 0]);
}

fn null(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (out, p) = (t.buffer(&[9u32; 32]), t.buffer(&[1u32; 32]));
    t.passes("load", 32, args![out, p, 0i64]);
    t.faults("load", 32, args![out, 0u64, 0i64], fault(Kind::NullPointer, Read, 4).at("load").hits(32));
    t.if_recovered(&out, &[0; 32]);
}

fn indexed_null(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let report = t.faults("store", 1, args![0u64, 100i64], fault(Kind::NullPointer, Write, 4).at("store"));
    assert_eq!(report.address, 400);
}

fn wild(mode: Mode) {
    // Above every mapping, so it is wild also on a GPU that may touch pageable memory.
    const GARBAGE: u64 = 0xdead_beef_dead_be00;
    let t = Rig::new(mode, GLOBAL);
    let report = t.faults("store", 1, args![GARBAGE, 0i64], fault(Kind::WildPointer, Write, 4).at("store"));
    assert_eq!(report.address, GARBAGE);
}

/// Only provenance can tell this from a correct access, so `calls` accepts it.
fn landing_in_another_allocation(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (p, victim) = (t.buffer(&[0u32; 32]), t.buffer(&[1u32; 4]));
    let distance = (victim.address() + 8).wrapping_sub(p.address()) as i64;
    if mode.checks == Checks::Calls {
        t.passes("store", 1, args![p, distance / 4]);
        return assert_eq!(t.read(&victim), [1, 1, 7, 1]);
    }
    let report = t.faults("store", 1, args![p, distance / 4], out_of_bounds(Write, 4, distance, 128).at("store"));
    assert_eq!(report.landed_in.map(|object| (object.size, object.offset)), Some((16, 8)));
    t.if_recovered(&victim, &[1; 4]);
}

/// Under `-G`, `atomicAdd` is a real call into a header, and the report must still reach the user's line.
fn atomic_add(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (p, old) = (t.buffer(&[1u32; 32]), t.buffer(&[9u32; 32]));
    t.passes("atomic_add", 32, args![p, 0i64, old]);
    assert_eq!((t.read(&p), t.read(&old)), (vec![8; 32], vec![1; 32]));
    t.faults("atomic_add", 32, args![p, 1i64, old], out_of_bounds(Atomic, 4, 128, 128).at("atomic_add"));
    t.if_recovered(&old, &[&[8; 31][..], &[0]].concat());
}

fn compare_and_swap(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (p, old) = (t.buffer(&[0u32; 5]), t.buffer(&[9u64]));
    t.passes("compare_and_swap", 1, args![p, 1i64, old]);
    t.faults("compare_and_swap", 1, args![p, 2i64, old], out_of_bounds(Atomic, 8, 16, 20).at("compare_and_swap"));
    assert_eq!(t.read(&p), [0, 0, 7, 0, 0]);
}

fn reduction(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let p = t.buffer(&[1u32; 32]);
    t.passes("reduce_add", 32, args![p, 0i64]);
    assert_eq!(t.read(&p), [8; 32]);
    t.faults("reduce_add", 32, args![p, -1i64], out_of_bounds(Atomic, 4, -4, 128).at("reduce_add"));
}

fn predicated_store(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let p = t.buffer(&[0u32; 4]);
    t.passes("predicated_store", 32, args![0u64, 0u32]);
    t.passes("predicated_store", 32, args![p, 3u32]);
    assert_eq!(t.read(&p), [7, 7, 7, 0]);
    t.passes("predicated_store", 32, args![p, 4u32]);
    t.faults(
        "predicated_store",
        32,
        args![p, 5u32],
        out_of_bounds(Write, 4, 16, 16).at("predicated_store").by_thread(4),
    );
}

fn predicated_load(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (out, p) = (t.buffer(&[9u32; 4]), t.buffer(&[1u32, 2]));
    t.passes("predicated_load", 4, args![out, p, 2u32]);
    assert_eq!(t.read(&out), [1, 2, 99, 99]);
    t.faults("predicated_load", 4, args![out, p, 3u32], out_of_bounds(Read, 4, 8, 8).at("predicated_load"));
    assert_eq!(t.read(&out), [1, 2, 0, 99]);
}

fn loaded_pointer(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (long, short) = (t.buffer(&[0u32; 4]), t.buffer(&[0u32; 3]));
    let rows = t.buffer(&[long.address(), short.address()]);
    t.passes("store_through_table", 2, args![rows, 2i64]);
    assert_eq!(t.read(&short), [0, 0, 7]);
    let expected = out_of_bounds(Write, 4, 12, 12).at("store_through_table").by_thread(1);
    t.faults("store_through_table", 2, args![rows, 3i64], expected);
    t.if_recovered(&long, &[0, 0, 7, 7]);
}

fn pointer_in_a_struct(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let p = t.buffer(&[0u32; 32]);
    t.passes("store_through_field", 32, args![[0, p.address()]]);
    assert_eq!(t.read(&p), [7; 32]);
    let expected = out_of_bounds(Write, 4, 128, 128).at("store_through_field");
    t.faults("store_through_field", 32, args![[1, p.address()]], expected);
}

/// A check that serves four accesses must still tell which of them failed, and how often.
fn merged_at_the_end(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (enough, short) = (t.buffer(&[0u32; 35]), t.buffer(&[0u32; 33]));
    t.passes("four_stores", 32, args![enough]);
    let third = out_of_bounds(Write, 4, 132, 132).at("third_of_four").by_thread(31);
    let last = fault(Kind::OutOfBounds, Write, 4).in_object(132, 132..=136).at("last_of_four").hits(2);
    t.expect(t.launch("four_stores", 32, args![short]), &[third, last]);
    // The accesses that were in bounds all ran.
    let two = t.buffer(&[0u32; 2]);
    assert_eq!(t.launch("four_stores", 1, args![two]).len(), 2);
    assert_eq!(t.read(&two), [1, 2]);
}

fn merged_at_the_start(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let p = t.buffer(&[0u32; 3]);
    t.faults("four_stores", 1, args![p.address() - 4], out_of_bounds(Write, 4, -4, 12).at("first_of_four"));
    assert_eq!(t.read(&p), [2, 3, 4]);
}

fn unrolled_loop(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (out, p) = (t.buffer(&[0u32; 64]), t.buffer(&counting(10)));
    t.passes("sum", 64, args![out, p, 10i32]);
    assert_eq!(t.read(&out), [55; 64]);
    let expected = fault(Kind::OutOfBounds, Read, 4).in_object(40, 40..=48).at("sum").hits(3 * 64);
    t.faults("sum", 64, args![out, p, 13i32], expected);
    assert_eq!(t.read(&out), [55; 64]);
}

fn empty_range_of_a_loop(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let out = t.buffer(&[9u32]);
    t.passes("poll", 1, args![out, 0u64, 5i64, 0i32]);
    assert_eq!(t.read(&out), [0]);
}

fn invariant_address_in_a_loop(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (out, p) = (t.buffer(&[0u32]), t.buffer(&[1u32, 2]));
    t.passes("poll", 1, args![out, p, 1i64, 21i32]);
    assert_eq!(t.read(&out), [42]);
    t.faults("poll", 1, args![out, p, 2i64, 21i32], out_of_bounds(Read, 4, 8, 8).at("poll").hits(21));
}

fn device_array(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let out = t.buffer(&[0u32]);
    t.passes("through_device_array", 1, args![out, 9i64]);
    assert_eq!(t.read(&out), [7]);
    let expected = out_of_bounds(Write, 4, 40, 40).at("device_array");
    let report = t.faults("through_device_array", 1, args![out, 10i64], expected);
    assert_eq!(report.object.and_then(|object| object.name).as_deref(), Some("table"));
}

fn a_second_launch_counts_afresh(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let p = t.buffer(&[0u32; 32]);
    for excess in [3, 2] {
        let expected = fault(Kind::OutOfBounds, Write, 4).in_object(128, 128..=136).at("store").hits(excess);
        t.faults("store", 32, args![p, excess], expected);
        t.passes("store", 32, args![p, 0i64]);
    }
}
