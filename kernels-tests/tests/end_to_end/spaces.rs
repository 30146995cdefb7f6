//! Local arrays, and pointers whose object is known only at run time.

use ptxsan::Access::{Read, Write};
use ptxsan::{Kind, Report, Space};
use ptxsan_test_toolkit::Build;

use crate::expect::{fault, out_of_bounds};
use crate::mode::Mode;
use crate::rig::Rig;
use crate::source::SPACES;

cases!(every_mode: local_array_into_its_neighbour, use_after_return, swapped_shared_buffers);
cases!(recover: stack_block, local_of_an_earlier_kernel, pointers_from_a_table, ends_and_one_based_pointers, list);
cases!(recover: behind_a_function_pointer, write_to_constant_memory);
cases!([inline_recover_debug, calls_recover_debug]: debug_data_gives_name_and_size);
cases!([inline_recover, inline_recover_debug]: jump_from_a_chosen_buffer, jump_into_the_row_before);

fn name(report: &Report) -> Option<&str> {
    report.object.as_ref()?.name.as_deref()
}

fn behind_a_function_pointer(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let (kernel, out) = ("behind_a_pointer", t.buffer(&[0u32]));
    for (way, reader, result) in [(0, 0, 1333), (0, 1, 123), (2, 0, 1333)] {
        t.passes(kernel, 1, args![out, way, reader, 3]);
        assert_eq!(t.read(&out), [result]);
    }
    for way in [0, 2] {
        t.faults(kernel, 1, args![out, way, 0, 4], out_of_bounds(Read, 4, 16, 16).space(Space::Local).at("peek"));
    }
    let is_stale = |kernel, args: &[_]| match mode.build {
        // The reader has a frame of its own there, which lies over the one that has returned.
        Build::DeviceDebug => assert!(matches!(&t.launch(kernel, 1, args)[..], [only] if only.space == Space::Local)),
        _ => drop(t.faults(kernel, 1, args, fault(Kind::UseAfterFree, Read, 4).space(Space::Local).at("peek"))),
    };
    is_stale(kernel, args![out, 1, 0, 2]);
    let view = t.buffer(&[0u64]);
    t.passes("publish_local", 1, args![view]);
    is_stale("published_behind_a_pointer", args![view, 0, out]);
}

fn write_to_constant_memory(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let out = t.buffer(&[0u32]);
    let write = || fault(Kind::WildPointer, Write, 4).space(Space::Const).in_object(16, 0..=0);
    for (way, fault) in (0..).zip([write().at("clear").at("passed"), write().at("loaded"), write().at("chosen")]) {
        t.passes("write_constant", 1, args![out, way, 0]);
        let report = t.faults("write_constant", 1, args![out, way, 1], fault);
        assert_eq!(report.note.as_deref(), Some("a kernel cannot write to constant memory"));
    }
    t.passes("write_constant", 1, args![out, 3, 0]);
    assert_eq!(t.read(&out), [30]);
}

fn local_array_into_its_neighbour(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let out = t.buffer(&[0u32]);
    let untouched = (100..108).chain(200..212).sum::<u32>();
    t.passes("two_arrays", 1, args![out, 7, 0]);
    assert_eq!(t.read(&out), [untouched - 107 - 200 + 3]);
    t.faults("two_arrays", 1, args![out, 8, 0], out_of_bounds(Write, 4, 32, 32).space(Space::Local).at("first"));
    if mode.recover {
        assert_eq!(t.read(&out), [untouched - 200 + 2]);
        t.faults("two_arrays", 1, args![out, 0, -1], out_of_bounds(Write, 4, -4, 48).space(Space::Local).at("second"));
    }
}

fn debug_data_gives_name_and_size(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let out = t.buffer(&[0u32]);
    t.passes("padded_array", 1, args![out, 4]);
    assert_eq!(t.read(&out), [5]);
    let report =
        t.faults("padded_array", 1, args![out, 5], out_of_bounds(Write, 1, 5, 5).space(Space::Local).at("text"));
    assert_eq!(name(&report), Some("text"));
}

fn stack_block(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let out = t.buffer(&[0u32]);
    t.passes("stack_block", 1, args![out, 4, 3]);
    assert_eq!(t.read(&out), [8]);
    t.faults("stack_block", 1, args![out, 4, 4], out_of_bounds(Read, 4, 16, 16).space(Space::Local).at("stack_block"));
}

fn use_after_return(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let out = t.buffer(&[0u32]);
    t.passes("after_return", 1, args![out, 0]);
    assert_eq!(t.read(&out), [42]);
    let expected = fault(Kind::UseAfterFree, Read, 4).space(Space::Local).at("read").at("after_return");
    t.faults("after_return", 1, args![out, 1], expected);
}

fn local_of_an_earlier_kernel(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let (view, out) = (t.buffer(&[0u64]), t.buffer(&[0u32]));
    t.passes("publish_local", 1, args![view]);
    t.faults(
        "use_published",
        1,
        args![view, out],
        fault(Kind::UseAfterFree, Read, 4).space(Space::Local).at("use_published"),
    );
}

fn pointers_from_a_table(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let out = t.buffer(&[0u32]);
    let (local_c, local_d) = if mode.build == Build::DeviceDebug { (Some("c"), Some("d")) } else { (None, None) };
    let objects = [
        (Space::Const, Some("low")),
        (Space::Const, Some("high")),
        (Space::Shared, Some("through_table::a")),
        (Space::Shared, Some("through_table::b")),
        (Space::Local, local_c),
        (Space::Local, local_d),
    ];
    for (which, (space, called)) in (0u32..).zip(objects) {
        t.passes("through_table", 1, args![out, which, 3]);
        assert_eq!(t.read(&out), [10 * which + 13]);
        let expected = out_of_bounds(Read, 4, 16, 16).space(space).at("read").at("through_table");
        assert_eq!(name(&t.faults("through_table", 1, args![out, which, 4], expected)), called);
    }
}

fn ends_and_one_based_pointers(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let out = t.buffer(&[0u32; 3]);
    t.passes("borrowed_addresses", 1, args![out, 0, 1]);
    assert_eq!(t.read(&out), [13, 10, 3]);
    for (which, expected) in [(0, 11), (1, 21)] {
        t.passes("biased_by_argument", 1, args![out, which, -4]);
        assert_eq!(t.read(&out)[0], expected);
    }
}

fn swapped_shared_buffers(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let out = t.buffer(&[0u32; 32]);
    t.passes("swapped_buffers", 32, args![out, 7, 0]);
    assert_eq!(t.read(&out), Vec::from_iter(7..39));
    let expected = out_of_bounds(Read, 4, 128, 128).shared().at("swapped_buffers");
    assert_eq!(name(&t.faults("swapped_buffers", 32, args![out, 7, 1], expected.clone())), Some("swapped_buffers::a"));
    if mode.recover {
        assert_eq!(name(&t.faults("swapped_buffers", 32, args![out, 6, 1], expected)), Some("swapped_buffers::b"));
    }
}

fn jump_from_a_chosen_buffer(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let (a, b) = (t.buffer(&[0u32; 4]), t.buffer(&[0u32; 8]));
    t.passes("either_buffer", 1, args![a, b, 1, 7i64]);
    assert_eq!(t.read(&b)[7], 7);
    let distance = b.address().wrapping_sub(a.address()) as i64 + 4;
    t.faults(
        "either_buffer",
        1,
        args![a, b, 0, distance / 4],
        out_of_bounds(Write, 4, distance, 16).at("either_buffer"),
    );
}

fn list(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let (out, short) = (t.buffer(&[0u32]), t.buffer(&[0u64, 5, 0]));
    let head = t.buffer(&[short.address(), 2]);
    t.passes("walk", 1, args![head, out]);
    assert_eq!(t.read(&out), [7]);
    // The second node of this list leads to half a node, in the allocation whose bounds the loop then has.
    let nodes = t.buffer(&[0u64; 3]);
    nodes.write(&[nodes.address() + 16, 5, 0]).unwrap();
    head.write(&[nodes.address(), 2]).unwrap();
    let reports = t.launch("walk", 1, args![head, out]);
    assert_eq!(reports.iter().map(|report| report.kind).collect::<Vec<_>>(), [Kind::OutOfBounds]);
}

fn jump_into_the_row_before(mode: Mode) {
    let t = Rig::new(mode, SPACES);
    let (a, b, out) = (t.buffer(&[3u32; 4]), t.buffer(&[4u32; 8]), t.buffer(&[0u32]));
    let rows = t.buffer(&[a.address(), a.address(), b.address()]);
    let columns = t.buffer(&[0i64, 3, 7]);
    t.passes("gather_rows", 1, args![rows, columns, 3, out]);
    assert_eq!(t.read(&out), [10]);
    let distance = a.address().wrapping_sub(b.address()) as i64 + 4;
    columns.write(&[0, 3, distance / 4]).unwrap();
    t.faults("gather_rows", 1, args![rows, columns, 3, out], out_of_bounds(Read, 4, distance, 32).at("gather_rows"));
}
