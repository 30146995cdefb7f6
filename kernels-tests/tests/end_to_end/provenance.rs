//! Offsets that lead from one object into another: those that were computed that way pass, and the rest are reported.

use ptxsan::Access::{Read, Write};
use ptxsan::{Buffer, Kind, Pool, Shape, Space};
use ptxsan_test_toolkit::Build;

use crate::expect::out_of_bounds;
use crate::mode::Mode;
use crate::rig::Rig;
use crate::source::PROVENANCE;

cases!([inline_recover, inline_recover_debug, inline_abort]: distances_between_allocations, stray_indices);
cases!([inline_recover, inline_recover_debug]: origin_at_the_start_of_another_buffer, differences);
cases!([inline_recover, inline_recover_debug, inline_abort]: block_of_a_pool, underflow_into_an_adjacent_piece);
cases!([inline_recover, inline_recover_debug]: pieces_of_a_pool, constant_through_a_pointer_from_the_host);
cases!([inline_recover, inline_recover_debug, calls_recover]: subtraction_in_the_index_of_a_variable, widened_atomics);
cases!([inline_recover, inline_recover_debug]: string_that_is_printed, summand_that_may_be_null);

fn words_between(from: &Buffer<u32>, to: &Buffer<u32>) -> i64 {
    to.address().wrapping_sub(from.address()) as i64 / 4
}

fn distances_between_allocations(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (a, b, two) = (t.buffer(&[0u32; 4]), t.buffer(&[0u32; 4]), Shape::linear(2, 4));
    for (first, second) in [(&a, &b), (&b, &a)] {
        let fills = |kernel, shape, args: &[_], expected: [u32; 2]| {
            [first, second].iter().for_each(|buffer| buffer.write(&[0; 4]).unwrap());
            t.passes(kernel, shape, args);
            assert_eq!([t.read(first), t.read(second)], expected.map(|word| [word; 4]), "{kernel}");
        };
        let (distance, one) = (words_between(first, second), Shape::linear(1, 4));
        let (words, bytes) = (t.buffer(&[0, distance]), t.buffer(&[0, 4 * distance]));
        fills("batch", two, args![first, distance, 0], [1, 2]);
        fills("batch_in_a_loop", one, args![first, distance as i32, 2], [1, 2]);
        fills("batch_by_call", two, args![first, distance], [1, 2]);
        fills("batch_by_result", two, args![first, distance], [1, 2]);
        fills("batch_by_steps", one, args![first, distance, 2], [1, 2]);
        let pointer = t.buffer(&[first.address()]);
        fills("batch_of_loaded", two, args![pointer, distance, 0], [1, 2]);
        fills("batch_by_pointer", two, args![first, distance], [1, 2]);
        fills("table", two, args![first, words], [1, 2]);
        fills("table_by_call", two, args![first, words], [1, 2]);
        fills("table_of_bytes", two, args![first, bytes], [1, 2]);
        fills("tile", one, args![first, distance as i32], [0, 1]);

        let rows = [first.address(), u64::from((distance / 2) as u32) | 2 << 32];
        t.passes("tile_of_rows", 2, args![rows]);
        assert_eq!(t.read(second), [2, 1, 2, 1]);
    }

    let (nodes, out) = ([(); 3].map(|()| t.buffer(&[0u64, 5])), t.buffer(&[0u32]));
    for pair in nodes.windows(2) {
        pair[0].write(&[pair[1].address().wrapping_sub(pair[0].address()), 0]).unwrap();
    }
    t.passes("relative_list", 1, args![nodes[0], 3, out]);
    assert_eq!(t.read(&out), [5]);

    // The second buffer is held to its own size.
    let (short, long) = (t.buffer(&[0u32; 4]), t.buffer(&[0u32; 5]));
    let overflow = out_of_bounds(Write, 4, 16, 16).at("batch");
    t.faults("batch", two, args![long, words_between(&long, &short), 1], overflow);
}

fn stray_indices(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (out, other) = (t.buffer(&[0u32; 64]), t.buffer(&[0u32; 64]));
    let distance = words_between(&out, &other);
    let jump = |words: i64| out_of_bounds(Write, 4, 4 * words, 256);
    // The kernel stores a difference, and the index has too few bits for a distance.
    let (index, rows, length) = (t.buffer(&[distance as i32]), t.buffer(&[3u64, 5]), t.buffer(&[0u64]));
    t.faults("scatter", 1, args![out, index, rows, length], jump(distance).at("put").at("scatter"));
    if mode.recover {
        t.faults("batch", Shape::linear(2, 1), args![out, distance + 1, 0], jump(distance + 1).at("batch"));
        let (entry, row) = (t.buffer(&[distance + 1]), t.buffer(&[distance / 64]));
        t.faults("table", 1, args![out, entry], jump(distance + 1).at("table"));
        let pointer = t.buffer(&[out.address()]);
        let reports = t.launch("batch_of_loaded", Shape::linear(2, 1), args![pointer, distance + 1, 0]);
        assert_eq!(Vec::from_iter(reports.iter().map(|it| it.kind)), [Kind::OutOfBounds]);
        assert_eq!(distance % 64, 0);
        t.faults("scatter_rows", 1, args![out, row], jump(distance).at("scatter_rows"));
        assert_eq!(t.read(&other), [0; 64]);
    }
}

fn origin_at_the_start_of_another_buffer(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (block, pool) = (t.buffer(&[0u32; 28]), Pool::of(&t.device));
    let (origin, tile) = (block.address() + 16, block.address() + 80);
    pool.poison(block.address(), 112).unwrap();
    [origin, tile].into_iter().for_each(|piece| pool.alloc(piece, 16).unwrap());
    let fills = |kernel, shape, args: &[_], expected: u32| {
        t.passes(kernel, shape, args);
        let mut found = [0u32; 4];
        t.device.read(tile, &mut found).unwrap();
        assert_eq!(found, [expected; 4], "{kernel}");
    };
    let grid = Shape::linear(3, 8);
    (0..3).for_each(|way: u32| fills("guarded_tile", grid, args![origin, way, 16, 19], 3 + way));
    fills("tile_of_blocks", Shape::linear(2, 2), args![origin, 8], 6);
    // A guard whose lower bound is not the tile's start explains nothing.
    t.faults("guarded_tile", grid, args![origin, 0, 17, 17], out_of_bounds(Write, 4, 68, 16).at("guarded_tile"));
}

fn differences(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (out, other) = (t.buffer(&[0u32; 4]), t.buffer(&[0u32; 4]));
    let distance = other.address().wrapping_sub(out.address());
    let jump = |size| out_of_bounds(Write, size, distance as i64 + 8, 16);
    let faults = [
        jump(1).at("difference_of_arguments"),
        jump(1).at("difference_of_entries"),
        jump(4).at("put").at("difference_before_call"),
    ];
    for (way, fault) in (0u32..).zip(faults) {
        // Two pointers; two offsets from some third place; and two indices.
        let pairs = [
            [other.address() + 8, out.address()],
            [distance.wrapping_add(1000), 1000],
            [distance.wrapping_add(1008), 1000],
        ];
        let [pointers, offsets, indices] = pairs.map(|pair| (pair[0], pair[1], t.buffer(&pair)));
        for (to, from, pair) in [pointers, offsets] {
            t.passes("difference", 1, args![out, way, to, from, pair]);
        }
        assert_eq!(t.read(&other), [7 + way, 0, 7 + way, 0]);
        // With no `cvta` and no scaling, any of the three 64-bit terms may be the pointer.
        if mode.build != Build::DeviceDebug || way == 2 {
            t.faults("difference", 1, args![out, way, indices.0, indices.1, indices.2], fault);
        }
    }
}

fn summand_that_may_be_null(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (out, input) = (t.buffer(&[0u32; 2]), t.buffer(&[9u32]));
    for (is_shared, expected) in [(0, 9), (1, 5)] {
        (0..2).for_each(|way| t.passes("either_summand", 1, args![out, input.address(), way, is_shared]));
        assert_eq!(t.read(&out), [expected; 2]);
    }
}

fn pieces_of_a_pool(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (block, pool) = (t.buffer(&[0u32; 16]), Pool::of(&t.device));
    let at = |word: u64| block.address() + 4 * word;
    pool.poison(at(0), 64).unwrap();
    [0, 4, 8].into_iter().for_each(|word| pool.alloc(at(word), 8).unwrap());
    t.passes("batch", Shape::linear(3, 2), args![at(0), 4i64, 0]);
    // An index that is the piece's length leads to the start of its neighbour.
    pool.alloc(at(10), 8).unwrap();
    t.faults("batch", 1, args![at(8), 0i64, 2], out_of_bounds(Write, 4, 8, 8).at("batch"));

    // A pointer to just before a piece is where a freed one started.
    pool.alloc(at(12), 16).unwrap();
    pool.free(at(12)).unwrap();
    pool.alloc(at(13), 12).unwrap();
    let reports = t.launch("batch", 4, args![at(12), 0i64, 0]);
    assert_eq!(Vec::from_iter(reports.iter().map(|it| (it.kind, it.count))), [(Kind::UseAfterFree, 1)]);
    pool.unpoison(at(0), 64).unwrap();
    let word = |word| {
        let mut found = [0u32];
        t.device.read(at(word), &mut found).map(|()| found[0]).unwrap()
    };
    assert_eq!(Vec::from_iter((0..16).map(word)), [1, 1, 0, 0, 2, 2, 0, 0, 3, 3, 0, 0, 0, 1, 1, 1]);
}

/// The reasons for which the summary lists accesses.
fn ambiguities(t: &Rig) -> Vec<String> {
    let listed = t.device.summary().unchecked_calls.into_iter();
    listed.filter(|it| it.call.starts_with("the access at ")).map(|it| it.reason).collect()
}

fn block_of_a_pool(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (block, pool, offsets) = (t.buffer(&[0u32; 16]), Pool::of(&t.device), t.buffer(&[48u32]));
    let (kernel, start) = ("pieces_by_offset", block.address());
    pool.poison(start, 64).unwrap();
    for (offset, size) in [(0, 16), (16, 24), (48, 16)] {
        pool.alloc(start + offset, size).unwrap();
    }
    t.passes(kernel, 4, args![start, 0, 0, 0, offsets]);
    assert_eq!(ambiguities(&t), [""; 0]);
    for (way, offset) in (0u32..).zip([16, 48, 48, 48, 16]) {
        t.passes(kernel, 4, args![start, way, 16, 32, offsets]);
        let mut found = [0u32; 4];
        t.device.read(start + offset, &mut found).unwrap();
        assert_eq!(found, [10 + way; 4]);
    }
    assert!(ambiguities(&t)[0].contains("both a pool's block and the first piece"));

    // An index alone does not lead out of the first piece, and no offset leads into a gap.
    t.faults(kernel, 5, args![start, 0, 0, 0, offsets], out_of_bounds(Write, 4, 16, 16).at("by_offset"));
    if mode.recover {
        // Unoptimized, a call gives the piece, and that is the root.
        let (offset, size) = if mode.build == Build::DeviceDebug { (24, 24) } else { (40, 16) };
        t.faults(kernel, 7, args![start, 0, 16, 0, offsets], out_of_bounds(Write, 4, offset, size).at("by_offset"));
    }
}

fn underflow_into_an_adjacent_piece(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (block, pool) = (t.buffer(&[0u32; 16]), Pool::of(&t.device));
    let second = block.address() + 32;
    pool.poison(block.address(), 64).unwrap();
    pool.alloc(second - 16, 16).unwrap();
    t.passes("tile", 2, args![second, -2]);
    assert_eq!(ambiguities(&t), [""; 0]);
    pool.alloc(second, 16).unwrap();
    // This index leads to the very start of the first piece, so the pointer is that one's end.
    t.passes("tile", 4, args![second, -4]);
    assert_eq!(ambiguities(&t), [""; 0]);
    t.passes("tile", 4, args![second, -1]);
    assert!(matches!(&ambiguities(&t)[..], [only] if only.contains("may be an underflow")));
}

fn subtraction_in_the_index_of_a_variable(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (out, past) = (t.buffer(&[0u32; 4]), || out_of_bounds(Write, 4, 256, 256));
    let ways = [
        (64u64, past().at("subtracted")),
        (64, past().at("put").at("subtracted_before_call")),
        (64, past().at("put_at").at("subtracted_in_call")),
        (4, out_of_bounds(Read, 4, 16, 16).space(Space::Const).at("subtracted_constant")),
    ];
    for (way, (length, fault)) in (0..).zip(ways) {
        t.passes("subtracted", 1, args![out, way, length + 99, 100u64]);
        t.faults("subtracted", 1, args![out, way, length + 100, 100u64], fault);
    }
    for (way, mark) in (0..).zip(["position", "own_position", "returned_position"]) {
        t.passes("by_position", 1, args![way, 63]);
        t.faults("by_position", 1, args![way, 64], past().at(mark));
    }
    t.passes("between_variables", 4, args![out]);
    assert_eq!(t.read(&out), [9; 4]);
}

/// The word starts before the first element, and ends behind the last.
fn widened_atomics(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (block, pool) = (t.buffer(&[0u16; 8]), Pool::of(&t.device));
    let (bins, flags) = (block.address() + 2, block.address() + 9);
    pool.poison(block.address(), 16).unwrap();
    pool.alloc(bins, 4).unwrap();
    pool.alloc(flags, 2).unwrap();
    let overflows = |kernel: &str, args: &[_]| {
        let reports = t.launch(kernel, 1, args);
        assert!(!reports.is_empty() && reports.iter().all(|it| it.kind == Kind::OutOfBounds), "{kernel}: {reports:#?}");
    };
    for way in
        ["subtraction", "remainder", "division", "choice", "call", "sign", "subtracting_call", "long_word", "library"]
    {
        let kernel = format!("half_by_{way}");
        [0, 1].into_iter().for_each(|index| t.passes(&kernel, 3, args![bins, index]));
        [-1, 2].into_iter().for_each(|index| overflows(&kernel, args![bins, index]));
    }
    let mut counts = [0u16; 2];
    t.device.read(bins, &mut counts).unwrap();
    assert_eq!(counts, [27, 27]);

    let bytes = t.buffer(&[0u8; 10]);
    t.passes("flag_by_offset", 1, args![bytes, 9u64]);
    overflows("flag_by_offset", args![bytes, 10u64]);

    let out = t.buffer(&[0u32]);
    t.device.write(flags, &[0u8, 1]).unwrap();
    for index in [0, 1] {
        t.passes("load_flag", 1, args![flags, index, out]);
        assert_eq!(t.read(&out), [index]);
    }
    [-1, 2].into_iter().for_each(|index| overflows("load_flag", args![flags, index, out]));
}

fn string_that_is_printed(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (ended, endless) = (t.buffer(b" \0"), t.buffer(b"  "));
    t.passes("print", 1, args![ended, -1]);
    t.passes("print", 1, args![endless, 2]);
    t.faults("print", 1, args![endless, 3], out_of_bounds(Read, 1, 2, 2).at("print"));
}

fn constant_through_a_pointer_from_the_host(mode: Mode) {
    let t = Rig::new(mode, PROVENANCE);
    let (table, out) = (t.variable("constant"), t.buffer(&[0u32]));
    t.passes("read_through", 1, args![table, 3, out]);
    assert_eq!(t.read(&out), [4]);
    let misaligned = t.launch("read_through", 1, args![table + 2, 0, out]).remove(0);
    assert_eq!(misaligned.note.as_deref(), Some("the access needs an alignment of 4 bytes"));
    t.faults("read_through", 1, args![table, 4, out], out_of_bounds(Read, 4, 16, 16).at("read_through"));
}
