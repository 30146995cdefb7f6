//! In-kernel `malloc`, `new` and `free`.

use ptxsan::Access::{self, Read, Write};
use ptxsan::{Buffer, Checks, Kind, Report, Shape};

use crate::expect::{fault, lines_in, out_of_bounds};
use crate::mode::Mode;
use crate::rig::{Rig, options};
use crate::source::HEAP;

cases!([inline_recover, calls_recover, inline_recover_debug, inline_abort]:
    overflow_by_one_byte, use_after_delete, double_free);
cases!([inline_recover, calls_recover, inline_recover_debug]:
    every_edge_of_every_size, use_after_a_neighbours_free, invalid_free, aligned_blocks, function_pointers);
cases!([inline_recover, inline_abort]: far_overflow_into_another_block);
cases!([inline_recover, inline_recover_debug]: leaks_are_grouped_by_site, managed_variables_are_named);
cases!([inline_recover]: the_limit_is_the_programs, threads_churn_without_a_report, a_suppressed_leak_is_no_finding,
    blocks_outlive_their_module);

/// The heap's size, unless the program sets another.
const LIMIT: u64 = 8 << 20;

fn allocated(t: &Rig, count: u32, size: u64) -> Buffer<u64> {
    let blocks = t.buffer(&vec![0u64; count as usize]);
    t.passes("allocate", count, args![blocks, size]);
    blocks
}

#[track_caller]
fn assert_history(report: &Report, allocated: &str, freed: Option<&str>) {
    let object = report.object.as_ref().unwrap();
    assert_eq!(lines_in(&object.allocated, HEAP.file), [HEAP.line(allocated)], "{report}");
    assert_eq!(lines_in(&object.freed, HEAP.file), Vec::from_iter(freed.map(|mark| HEAP.line(mark))), "{report}");
}

/// The leaks that kernels made, among those of the test's buffers.
fn device_leaks(t: &Rig) -> Vec<Report> {
    t.device.leaks().into_iter().filter(|leak| leak.kernel.is_some()).collect()
}

fn overflow_by_one_byte(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let sums = t.buffer(&[0u32; 32]);
    t.passes("fill", 32, args![sums, 21i64, 21i64]);
    assert_eq!(t.read(&sums), [21; 32]);
    let report = t.faults("fill", 32, args![sums, 21i64, 22i64], out_of_bounds(Write, 1, 21, 21).at("fill").hits(32));
    assert_history(&report, "fill_malloc", None);
}

/// The sizes reach four of the tables, and the blocks have neighbours.
fn every_edge_of_every_size(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    for size in [0, 1, 16, 440, 500, 8191, 200_000i64] {
        let blocks = allocated(&t, 3, size as u64);
        for offset in [0, size / 2, size - 1].into_iter().filter(|_| size > 0) {
            t.passes("touch", 1, args![blocks, 1i64, offset]);
        }
        for (which, offset) in [(1i64, size), (1, -1), (0, -1)] {
            let outside = out_of_bounds(Write, 1, offset, size as u64).at("touch");
            assert_history(&t.faults("touch", 1, args![blocks, which, offset], outside), "allocate", None);
        }
    }
}

fn far_overflow_into_another_block(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let blocks = allocated(&t, 8, 100);
    let bases = t.read(&blocks);
    let offset = bases[6].wrapping_sub(bases[1]) as i64 + 5;
    let report = t.faults("touch", 1, args![blocks, 1i64, offset], out_of_bounds(Write, 1, offset, 100).at("touch"));
    let other = report.landed_in.as_ref().unwrap();
    assert_eq!((other.size, other.offset), (100, 5));
    assert_eq!(lines_in(&other.allocated, HEAP.file), [HEAP.line("allocate")]);
}

fn use_after_delete(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let out = t.buffer(&[0u32]);
    t.passes("read_after_delete", 1, args![out, 10i64, 0]);
    assert_eq!(t.read(&out), [1]);
    let stale = fault(Kind::UseAfterFree, Read, 4).in_object(40, 4..=4).at("after_delete");
    assert_history(&t.faults("read_after_delete", 1, args![out, 10i64, 1], stale), "new", Some("delete"));
}

fn use_after_a_neighbours_free(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let (out, blocks) = (t.buffer(&[0u32]), allocated(&t, 1, 8));
    t.passes("freed_by_a_neighbour", 64, args![out, blocks, 0]);
    assert_eq!(t.read(&out), [5]);
    let stale = fault(Kind::UseAfterFree, Read, 4).in_object(8, 4..=4).at("neighbour_read").by_thread(32);
    let report = t.faults("freed_by_a_neighbour", 64, args![out, blocks, 1], stale);
    assert_history(&report, "allocate", Some("neighbour_free"));
}

fn double_free(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let blocks = allocated(&t, 4, 24);
    t.passes("release", 4, args![blocks, 0i64]);
    // Blocks of the same size would have had the memory, but for the quarantine.
    allocated(&t, 4, 24);
    let again = fault(Kind::DoubleFree, Access::None, 0).in_object(24, 0..=0).at("release").hits(4);
    assert_history(&t.faults("release", 4, args![blocks, 0i64], again), "allocate", Some("release"));
}

fn invalid_free(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let invalid = || fault(Kind::InvalidFree, Access::None, 0).at("release");
    let blocks = allocated(&t, 1, 24);
    t.faults("release", 1, args![blocks, 16i64], invalid().in_object(24, 16..=16));
    let (foreign, null) = (t.buffer(&[blocks.address()]), t.buffer(&[0u64]));
    t.faults("release", 1, args![foreign, 0i64], invalid().in_object(8, 0..=0));
    t.faults("release", 1, args![null, 4096i64], invalid());
    t.passes("release", 1, args![null, 0i64]);
    t.passes("release", 1, args![blocks, 0i64]);
}

fn aligned_blocks(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let out = t.buffer(&[0u32; 4]);
    t.passes("aligned", 4, args![out, 70i64, 256i64, 69i64]);
    assert_eq!(t.read(&out), [1; 4]);
    t.faults("aligned", 1, args![out, 70i64, 256i64, 70i64], out_of_bounds(Write, 1, 70, 70).at("aligned"));
}

fn function_pointers(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let slot = t.buffer(&[0u64]);
    t.passes("through_pointers", 1, args![slot, 9i64, 8i64]);
    t.faults("through_pointers", 1, args![slot, 9i64, 9i64], out_of_bounds(Write, 1, 9, 9).at("through_pointers"));
    assert!(t.device.leaks().iter().all(|leak| leak.size != 9));
}

fn leaks_are_grouped_by_site(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let blocks = allocated(&t, 5, 1000);
    t.passes("release", 2, args![blocks, 0i64]);
    allocated(&t, 1, 10);
    let [leak] = &device_leaks(&t)[..] else { panic!("not one leak") };
    assert_eq!((leak.kind, leak.size, leak.count), (Kind::Leak, 1000, 4));
    assert_eq!(lines_in(&leak.frames, HEAP.file), [HEAP.line("allocate")]);
    assert!(leak.to_string().contains("come to 3010 bytes"), "{leak}");
    assert_eq!(device_leaks(&t), []);
}

fn a_suppressed_leak_is_no_finding(mode: Mode) {
    let t = Rig::with(mode, HEAP, &options(mode).suppressions("leak:allocate"));
    drop(allocated(&t, 2, 8));
    assert_eq!((t.device.leaks(), t.device.summary().suppressed), (vec![], 1));
}

/// Redzones and quarantine take nothing from the program, and it gets nothing of the room that was made for them.
fn the_limit_is_the_programs(mode: Mode) {
    let counts = |checks| {
        let t = Rig::with(mode, HEAP, &options(mode).checks(checks));
        let count = t.buffer(&[0u32]);
        let counts = [16_384, 100_000, LIMIT / 2 + 16, LIMIT + 16, 16_384].map(|size| {
            assert_eq!(t.launch("exhaust", 1, args![count, size]), []);
            t.read(&count)[0]
        });
        assert_eq!(t.device.summary().unchecked_calls, []);
        (counts, t.device.is_gpu())
    };
    let (checked, is_gpu) = counts(mode.checks);
    assert_eq!(checked, [512, 83, 1, 0, 512]);
    // A GPU's heap has overheads of its own, and its limit is set once for a process.
    if !is_gpu {
        assert_eq!(counts(Checks::None).0, checked);
    }
}

/// Far more passes through the heap than it holds, so slots and memory are reused while other threads look them up.
fn threads_churn_without_a_report(mode: Mode) {
    let t = Rig::with(mode, HEAP, &options(mode).quarantine(1 << 16));
    let intact = t.buffer(&[0u32; 128]);
    t.passes("churn", Shape::linear(4, 32), args![intact, 40, 8192]);
    assert_eq!((t.read(&intact), device_leaks(&t)), (vec![40; 128], vec![]));
    assert_eq!(t.device.summary().unchecked_calls, []);
}

fn blocks_outlive_their_module(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let (blocks, other) = (t.buffer(&[0u64]), t.device.load(&HEAP.ptx(mode.build)).unwrap());
    assert!(other.kernel("allocate").unwrap().launch(Shape::linear(1, 1), args![blocks, 5i64]).unwrap().is_clean());
    drop(other);
    t.passes("touch", 1, args![blocks, 0i64, 4i64]);
    let report = t.faults("touch", 1, args![blocks, 0i64, 5i64], out_of_bounds(Write, 1, 5, 5).at("touch"));
    assert_history(&report, "allocate", None);
}

fn managed_variables_are_named(mode: Mode) {
    let t = Rig::new(mode, HEAP);
    let pointer = t.buffer(&[0u64]);
    t.passes("store_in_managed", 1, args![pointer, 7i64]);
    t.passes("store_through", 1, args![pointer, 7i64]);
    for (kernel, mark) in [("store_in_managed", "managed"), ("store_through", "store_through")] {
        let report = t.faults(kernel, 1, args![pointer, 8i64], out_of_bounds(Write, 4, 32, 32).at(mark));
        assert_eq!(report.object.unwrap().name.as_deref(), Some("managed_table"));
    }
}
