//! Warp-wide matrices, on small integers that every format holds exactly.

use crate::rig::{Kernel, WARP};

fn a(row: u32, k: u32) -> u32 {
    (row * 3 + k) % 5
}

fn b(k: u32, column: u32) -> u32 {
    (k + column * column) % 4
}

fn product(row: u32, column: u32, depth: u32) -> u32 {
    (0..depth).map(|k| a(row, k) * b(k, column)).sum()
}

/// The bits of a number, which for a half is at most 4.
pub fn encoded(ty: &str, value: u32) -> u64 {
    match ty {
        "f16" => [0, 0x3c00, 0x4000, 0x4200, 0x4400][value as usize],
        "e4m3" => [0, 0x38, 0x40, 0x44, 0x48][value as usize],
        "e5m2" => encoded("f16", value) >> 8,
        "bf16" => u64::from((value as f32).to_bits() >> 16),
        "tf32" | "f32" => (value as f32).to_bits().into(),
        "f64" => f64::from(value).to_bits(),
        _ => value.into(),
    }
}

/// A at 0 and B at 4096, both with 32 elements to a row, in the type that `ty` names.
fn operands(ty: &str) -> Vec<u8> {
    let size = match ty {
        "f16" | "bf16" => 2,
        "tf32" => 4,
        _ => 1,
    };
    let encode = |value| encoded(ty, value).to_le_bytes().into_iter().take(size);
    let mut bytes = Vec::new();
    for matrix in [a, b] {
        bytes.extend((0..1024).flat_map(|at| encode(matrix(at / 32, at % 32))));
        bytes.resize(bytes.len().next_multiple_of(4096), 0);
    }
    bytes
}

pub fn registers(first: u32, count: u32) -> String {
    format!("{{{}}}", (first..first + count).map(|index| format!("%r{index}")).collect::<Vec<_>>().join(", "))
}

#[test]
fn wmma_multiplies_in_every_shape() {
    for ([m, n, k], ty, [in_a, in_b], sum, types) in [
        ([16, 16, 16], "f16", [8, 8], "f32", "f32.f32"),
        ([32, 8, 16], "f16", [8, 8], "f32", "f32.f32"),
        ([8, 32, 16], "bf16", [2, 8], "f32", "f32.bf16.bf16.f32"),
        ([16, 16, 8], "tf32", [4, 4], "f32", "f32.tf32.tf32.f32"),
        ([16, 16, 16], "s8", [2, 2], "s32", "s32.s8.s8.s32"),
    ] {
        let (shape, [fragment_a, fragment_b, c]) =
            (format!("m{m}n{n}k{k}"), [(0, in_a), (8, in_b), (16, 8)].map(|(at, count)| registers(at, count)));
        let body = format!(
            "wmma.load.a.sync.aligned.row.{shape}.{ty} {fragment_a}, [%memory], 32;
            wmma.load.b.sync.aligned.row.{shape}.global.{ty} {fragment_b}, [%memory+4096], 32;
            wmma.load.c.sync.aligned.row.{shape}.{sum} {c}, [%memory+8192];
            wmma.mma.sync.aligned.row.row.{shape}.{types} {c}, {fragment_a}, {fragment_b}, {c};
            wmma.mma.sync.aligned.row.row.{shape}.{types} {c}, {fragment_a}, {fragment_b}, {c};
            wmma.store.d.sync.aligned.col.{shape}.{sum} [%memory+8192], {c};"
        );
        let (_, memory) = Kernel { body: &body, input: &operands(ty), ..WARP }.run();
        let expected = (0..256).map(|at| 2 * product(at % m, at / m, k));
        let expected: Vec<_> =
            expected.map(|value| if sum == "f32" { (value as f32).to_bits() } else { value }).collect();
        assert_eq!(bytemuck::pod_collect_to_vec::<u8, u32>(&memory[8192..][..1024]), expected, "{shape} {ty}");
    }
}

#[test]
fn ldmatrix_feeds_mma() {
    let body = ".shared .align 16 .b8 tile[2048]; mov.u32 %r20, tile; mad.lo.u32 %r21, %t, 16, %r20;
        mad.wide.u32 %d1, %t, 16, %memory;
        cp.async.ca.shared.global [%r21], [%d1], 16; cp.async.ca.shared.global [%r21+512], [%d1+512], 16;
        cp.async.ca.shared.global [%r21+1024], [%d1+4096], 16; cp.async.ca.shared.global [%r21+1536], [%d1+4608], 16;
        cp.async.wait_all; bar.sync 0;
        and.b32 %r22, %t, 15; mad.lo.u32 %r22, %r22, 64, %r20; and.b32 %r23, %t, 16; add.u32 %r23, %r23, %r22;
        ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%r23];
        ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%r4, %r5}, [%r22+1024];
        mov.f32 %r6, 1.0;
        mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
            {%r8, %r9, %r10, %r11}, {%r0, %r1, %r2, %r3}, {%r4, %r5}, {%r6, %r6, %r6, %r6};
        cvt.rzi.u32.f32 %r9, %r9; cvt.rzi.u32.f32 %r10, %r10; mad.lo.u32 %out, %r9, 1000, %r10;";
    let expected = |t| 1000 * product(t / 4, t % 4 * 2 + 1, 16) + product(t / 4 + 8, t % 4 * 2, 16) + 1001;
    Kernel { body, input: &operands("f16"), ..WARP }.gives(expected);
}

/// From an element's index in a thread's fragment and the thread's place among its four: whether the element of A is
/// in the lower 8 rows, and its place along K; and that of the element of B.
type Layout = (fn(u32, u32) -> (u32, u32), fn(u32, u32) -> u32);

#[test]
fn mma_has_the_manuals_layout_in_every_shape() {
    let kinds: [(u32, u32, &str, u32, Layout); 13] = [
        (16, 8, "f16", 16, (|i, t| (i / 2, 2 * t + i % 2), |i, t| 2 * t + i)),
        (16, 16, "bf16", 16, (|i, t| (i / 2 % 2, 2 * t + i % 2 + i / 4 * 8), |i, t| 2 * t + i % 2 + i / 2 * 8)),
        (16, 4, "tf32", 32, (|i, t| (i, t), |_, t| t)),
        (16, 8, "tf32", 32, (|i, t| (i % 2, t + i / 2 * 4), |i, t| t + 4 * i)),
        (8, 4, "f64", 64, (|_, t| (0, t), |_, t| t)),
        (16, 16, "f64", 64, (|i, t| (i % 2, t + i / 2 * 4), |i, t| t + 4 * i)),
        (8, 16, "s8", 8, (|i, t| (0, 4 * t + i), |i, t| 4 * t + i)),
        (16, 16, "u8", 8, (|i, t| (i / 4, 4 * t + i % 4), |i, t| 4 * t + i)),
        (16, 32, "s8", 8, (|i, t| (i / 4 % 2, 4 * t + i % 4 + i / 8 * 16), |i, t| 4 * t + i % 4 + i / 4 * 16)),
        (16, 32, "u4", 4, (|i, t| (i / 8, 8 * t + i % 8), |i, t| 8 * t + i)),
        (16, 64, "s4", 4, (|i, t| (i / 8 % 2, 8 * t + i % 8 + i / 16 * 32), |i, t| 8 * t + i % 8 + i / 8 * 32)),
        (8, 128, "b1", 1, (|i, t| (0, 32 * t + i), |i, t| 32 * t + i)),
        (
            16,
            256,
            "b1",
            1,
            (|i, t| (i / 32 % 2, 32 * t + i % 32 + i / 64 * 128), |i, t| 32 * t + i % 32 + i / 32 * 128),
        ),
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for (m, k, ty, bits, (in_a, in_b)) in kinds {
        let mut random = || Vec::from_iter((0..16 * 256).map(|_| rng.u32(..if bits == 1 { 2 } else { 5 })));
        let [a, b, c] = [random(), random(), random()];
        let cell = |matrix: &[u32], row: u32, column: u32| matrix[(row * 256 + column) as usize];
        let sum = if bits == 64 {
            "f64"
        } else if bits > 8 {
            "f32"
        } else {
            "s32"
        };
        let (width, mut input) = (bits.max(32), vec![0u64; 768]);
        // A thread has 64 bytes for each of A, B and C.
        let put = |memory: &mut [u64], matrix: u32, lane: u32, index: u32, value: u32| {
            let (ty, bits) = if matrix == 2 { (sum, width) } else { (ty, bits) };
            let bit = (matrix * 32 + lane) * 512 + index * bits;
            memory[bit as usize / 64] |= encoded(ty, value) << (bit % 64);
        };
        let mut expected = input.clone();
        for (lane, group, t) in (0..32).map(|lane| (lane, lane / 4, lane % 4)) {
            for (i, (lower, along)) in (0..m * k / 32).map(|i| (i, in_a(i, t))) {
                put(&mut input, 0, lane, i, cell(&a, group + 8 * lower, along));
            }
            (0..k / 4).for_each(|i| put(&mut input, 1, lane, i, cell(&b, group, in_b(i, t))));
            for (i, row, column) in (0..m / 4).map(|i| (i, group + i / 2 * 8, 2 * t + i % 2)) {
                let product: u32 = (0..k).map(|along| cell(&a, row, along) * cell(&b, column, along)).sum();
                put(&mut input, 2, lane, i, cell(&c, row, column));
                put(&mut expected, 2, lane, i, cell(&c, row, column) + product);
            }
        }
        let counts = [m * k * bits / 32 / width, k * bits / 4 / width, m / 4];
        let [a, b, c] = [0, 1, 2].map(|matrix| registers(8 * matrix, counts[matrix as usize]).replace('r', "x"));
        let place = |register: u32| format!("[%d1+{}]", register / 8 * 2048 + register % 8 * width / 8);
        let loads: String = (0..24).map(|at| format!("ld.b{width} %x{at}, {};", place(at))).collect();
        let stores: String = (16..24).map(|at| format!("st.b{width} {}, %x{at};", place(at))).collect();
        let operation = if bits == 1 { ".and.popc" } else { "" };
        let body = format!(
            ".reg .b{width} %x<24>; mad.wide.u32 %d1, %t, 64, %memory; {loads}
            mma.sync.aligned.m{m}n8k{k}.row.col.{sum}.{ty}.{ty}.{sum}{operation} {c}, {a}, {b}, {c}; {stores}"
        );
        let (_, memory) = Kernel { body: &body, input: bytemuck::cast_slice(&input), ..WARP }.run();
        assert!(memory[4096..6144] == *bytemuck::cast_slice::<_, u8>(&expected[512..]), "m{m}n8k{k} {ty}");
    }
}

#[test]
fn movmatrix_transposes_and_stmatrix_stores_rows() {
    let body = ".shared .align 16 .b8 tile[128]; mov.u32 %r1, tile; mad.lo.u32 %r2, %t, 0x20002, 0x10000;
        movmatrix.sync.aligned.m8n8.trans.b16 %r3, %r2; and.b32 %r4, %t, 7; mad.lo.u32 %r4, %r4, 16, %r1;
        stmatrix.sync.aligned.m8n8.x1.shared.b16 [%r4], {%r3}; bar.sync 0; mad.lo.u32 %r5, %t, 2, %r1;
        ld.shared.u16 %out, [%r5];";
    Kernel { body, ..WARP }.gives(|t| t % 8 * 8 + t / 8);
}

#[test]
fn wmma_reads_every_kind_of_tile_in_both_layouts() {
    let wide = [("f16", 16, 0x3c00), ("bf16", 16, 0x3f80), ("u8", 8, 1)];
    let kinds = [[16, 16, 16], [8, 32, 16], [32, 8, 16]].into_iter().flat_map(|shape| wide.map(|ty| (shape, ty)));
    let others = [([16, 16, 8], ("tf32", 32, 0x3f80_0000)), ([8, 8, 32], ("s4", 4, 1)), ([8, 8, 128], ("b1", 1, 1))];
    for ([m, n, k], (ty, bits, one)) in kinds.chain(others) {
        for layouts in [["row", "col"], ["col", "row"]].into_iter().take(if bits < 8 { 1 } else { 2 }) {
            const STRIDE: u32 = 256;
            let mut input = vec![0u64; 8192];
            let (a, b) = (|row, k| a(row, k) % 2, |k, column| b(k, column) % 2);
            let mut set = |start: u32, layout, row: u32, column: u32, value: u32| {
                let bit =
                    8 * start + bits * if layout == "row" { row * STRIDE + column } else { column * STRIDE + row };
                input[bit as usize / 64] |= u64::from(value * one) << (bit % 64);
            };
            for at in 0..k {
                (0..m).for_each(|row| set(0, layouts[0], row, at, a(row, at)));
                (0..n).for_each(|column| set(16384, layouts[1], at, column, b(at, column)));
            }
            let count = |elements: u32| if ty == "f16" { 8 } else { elements * bits / 1024 };
            let [first, second, c] =
                [(0, count(m * k)), (8, count(n * k)), (16, m * n / 32)].map(|(at, count)| registers(at, count));
            let (sum, shape, [of_a, of_b]) = (if bits > 8 { "f32" } else { "s32" }, format!("m{m}n{n}k{k}"), layouts);
            let types = if ty == "f16" { "f32.f32".into() } else { format!("{sum}.{ty}.{ty}.{sum}") };
            let operation = if bits == 1 { "mma.and.popc" } else { "mma" };
            let body = format!(
                "wmma.load.a.sync.aligned.{of_a}.{shape}.{ty} {first}, [%memory], {STRIDE};
                wmma.load.b.sync.aligned.{of_b}.{shape}.global.{ty} {second}, [%memory+16384], {STRIDE};
                wmma.load.c.sync.aligned.col.{shape}.{sum} {c}, [%memory+32768];
                wmma.{operation}.sync.aligned.{of_a}.{of_b}.{shape}.{types} {c}, {first}, {second}, {c};
                wmma.store.d.sync.aligned.row.{shape}.{sum} [%memory+32768], {c};"
            );
            let (_, memory) = Kernel { body: &body, input: bytemuck::cast_slice(&input), ..WARP }.run();
            let expected = (0..m * n).map(|cell| (0..k).map(|at| a(cell / n, at) * b(at, cell % n)).sum::<u32>());
            let expected =
                Vec::from_iter(expected.map(|value| if bits > 8 { (value as f32).to_bits() } else { value }));
            let found = bytemuck::pod_collect_to_vec::<u8, u32>(&memory[32768..][..4 * expected.len()]);
            assert_eq!(found, expected, "{shape} {ty} {layouts:?}");
        }
    }
}

#[test]
fn a_sparse_product_places_its_elements_by_the_metadata() {
    // The type, its bits, K, the selector, and which of four lanes has the metadata of a row's half and a column.
    type Holder = fn(u32, u32) -> u32;
    let kinds: [(&str, u32, u32, u32, Holder); 6] = [
        ("f16", 16, 16, 2, |_, _| 2),
        ("bf16", 16, 32, 1, |_, column| 2 + column / 16),
        ("tf32", 32, 16, 0, |_, column| column / 8),
        ("s8", 8, 32, 1, |half, _| 2 + half),
        ("u8", 8, 64, 0, |half, column| column / 32 * 2 + half),
        ("s4", 4, 64, 0, |half, _| half),
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for (ty, bits, k, selector, holder) in kinds {
        // A lane has 16 bytes each for A, B and the metadata.
        let (mut input, mut whole, packed) = (vec![0u64; 32 * 6], [[0; 64]; 16], 32 / bits);
        let mut put = |lane: u32, bit: u32, value: u64| input[(lane * 6 + bit / 64) as usize] |= value << (bit % 64);
        let group = match bits {
            32 => 2,
            4 => 8,
            _ => 4,
        };
        for (row, first) in (0..16).flat_map(|row| (0..k).step_by(group as usize).map(move |first| (row, first))) {
            let places =
                rng.choice(&[[0, 1], [2, 3], [0, 2], [1, 3], [0, 3]][..if bits == 32 { 2 } else { 5 }]).unwrap();
            let field = if bits > 8 { row / 8 * 4 + first / group % 4 } else { first / group % 8 };
            put(row % 8 * 4 + holder(row / 8, first), 256 + 4 * field, u64::from(places[0] | places[1] << 2));
            for index in 0..group / 2 {
                let column = match bits {
                    32 => places[0] / 2,
                    4 => 2 * places[index as usize / 2] + index % 2,
                    _ => places[index as usize],
                };
                let (given, value) = (first / 2 + index, rng.u32(1..5));
                whole[row as usize][(first + column) as usize] = value;
                let register = given / (4 * packed) * 2 + row / 8;
                put(row % 8 * 4 + given / packed % 4, 32 * register + given % packed * bits, encoded(ty, value));
            }
        }
        for (column, along) in (0..8).flat_map(|column| (0..k).map(move |along| (column, along))) {
            let bit = 128 + along / (4 * packed) * 32 + along % packed * bits;
            put(column * 4 + along / packed % 4, bit, encoded(ty, b(along, column)));
        }
        let (sum, [of_a, of_b]) =
            (if bits > 8 { "f32" } else { "s32" }, [0, 4].map(|at| registers(at, k * bits / 128)));
        let body = format!(
            "mad.wide.u32 %d1, %t, 48, %memory; ld.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d1];
            ld.v4.b32 {{%r4, %r5, %r6, %r7}}, [%d1+16]; ld.b32 %r8, [%d1+32]; mov.b32 %r9, 0;
            mma.sp.sync.aligned.m16n8k{k}.row.col.{sum}.{ty}.{ty}.{sum} {{%r10, %r11, %r12, %out}}, {of_a}, {of_b},
                {{%r9, %r9, %r9, %r9}}, %r8, {selector};"
        );
        let cell = |t: u32| (0..k).map(|at| whole[t as usize / 4 + 8][at as usize] * b(at, t % 4 * 2 + 1)).sum();
        Kernel { body: &body, input: bytemuck::cast_slice(&input), ..WARP }.gives(|t| encoded(sum, cell(t)) as u32);
    }
}
