//! `wgmma`, on small integers that every format holds exactly.

use crate::matrix::{encoded, registers};
use crate::rig::{Kernel, WARP};

const N: u32 = 32;
/// Where B starts in shared memory.
const SECOND: u32 = 8192;

/// A layout of a factor in shared memory, as the manual's table of canonical layouts gives it.
#[derive(Clone, Copy, Debug)]
struct Layout {
    is_k_major: bool,
    /// The bytes of its swizzle; 16 for none.
    swizzle: u32,
}

impl Layout {
    /// The leading and the stride offset.
    fn offsets(self) -> [u32; 2] {
        match (self.is_k_major, self.swizzle) {
            (_, 16) => [128, 256],
            (true, swizzle) => [16, 8 * swizzle],
            (false, swizzle) => [16 * swizzle, 8 * swizzle],
        }
    }

    fn descriptor(self) -> u64 {
        let ([leading, stride], mode) = (self.offsets(), [16, 128, 64, 32].iter().position(|&it| it == self.swizzle));
        u64::from(leading >> 4) << 16 | u64::from(stride >> 4) << 32 | (mode.unwrap() as u64) << 62
    }

    /// The offset of the bit at which an element starts.
    fn place(self, row: u32, k: u32, bits: u32) -> u32 {
        let ([leading, stride], swizzle) = (self.offsets(), self.swizzle);
        let byte = match (self.is_k_major, k * bits / 8, 2 * row) {
            (true, along, _) => row % 8 * swizzle + row / 8 * stride + along / 16 * leading + along % 16,
            (false, _, across) if swizzle == 16 => across % 16 + across / 16 * stride + k % 8 * 16 + k / 8 * leading,
            (false, _, across) => across % swizzle + across / swizzle * leading + k % 8 * swizzle + k / 8 * stride,
        };
        8 * (byte ^ (byte >> 3 & (swizzle - 16))) + k * bits % 8
    }
}

/// Sets D to A × B, adds that again, and then takes it away, or for integers adds it once more. With no layout, A is in
/// registers.
fn check((ty, bits, sum): (&str, u32, &str), of_a: Option<Layout>, of_b: Layout) {
    let (k, mut rng, mut input) = (256 / bits, fastrand::Rng::with_seed(3), vec![0u32; 5120]);
    let mut random = |rows| Vec::from_iter((0..rows * k).map(|_| rng.u32(..if bits == 1 { 2 } else { 3 })));
    let (a, b, packed) = (random(64), random(N), 32 / bits);
    let mut put = |bit: u32, value: u32| input[bit as usize / 32] |= (encoded(ty, value) as u32) << (bit % 32);
    for (index, &value) in (0..).zip(&a) {
        let (row, at) = (index / k, index % k);
        let (thread, register) = (row / 16 * 32 + row % 8 * 4 + at / packed % 4, at / (4 * packed) * 2 + row / 8 % 2);
        put(8 * 16384 + 128 * thread + 32 * register + at % packed * bits, value);
        of_a.inspect(|layout| put(layout.place(row, at, bits), value));
    }
    (0..).zip(&b).for_each(|(index, &value)| put(8 * SECOND + of_b.place(index / k, index % k, bits), value));

    let transposed = |layout: Layout| format!(", {}", u8::from(!layout.is_k_major));
    let layouts = if bits == 16 { of_a.map(transposed).unwrap_or_default() + &transposed(of_b) } else { String::new() };
    let (is_float, count) = (sum != "s32", if sum == "f16" { N / 4 } else { N / 2 });
    let product = |accumulates: &str, sign: i32| {
        let (first, d) = (of_a.map_or(registers(20, 4), |_| "%d2".into()), registers(4, count));
        let (scales, logic) =
            (if is_float { format!(", {sign}, 1") } else { String::new() }, if bits == 1 { ".and.popc" } else { "" });
        format!(
            "wgmma.mma_async.sync.aligned.m64n{N}k{k}.{sum}.{ty}.{ty}{logic} {d}, {first}, %d3, {accumulates}{scales}{layouts};"
        )
    };
    let stores: String =
        (0..count).map(|index| format!("st.b32 [%d1+{}], %r{};", 32768 + 4 * index, 4 + index)).collect();
    let body = format!(
        ".shared .align 1024 .b8 tiles[16384]; mov.u32 %r0, tiles; mad.lo.u32 %r1, %t, 128, %r0;
        mad.wide.u32 %d1, %t, 128, %memory; add.u32 %r2, %r1, 128;
        copy: cp.async.ca.shared.global [%r1], [%d1], 16; add.u32 %r1, %r1, 16; add.u64 %d1, %d1, 16;
        setp.lt.u32 %p0, %r1, %r2; @%p0 bra copy; cp.async.wait_all; fence.proxy.async; bar.sync 0;
        mad.wide.u32 %d1, %t, 16, %memory; ld.v4.b32 {{%r20, %r21, %r22, %r23}}, [%d1+16384];
        shr.u32 %r0, %r0, 4; cvt.u64.u32 %d2, %r0; add.u64 %d3, %d2, {}; add.u64 %d2, %d2, {};
        setp.eq.u32 %p1, %t, %t; mov.b32 %r4, 7; wgmma.fence.sync.aligned; {} {} {}
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; mad.wide.u32 %d1, %t, 64, %memory; {stores}",
        of_b.descriptor() + u64::from(SECOND >> 4),
        of_a.map_or(0, Layout::descriptor),
        product("%p0", 1),
        product("%p1", 1),
        product("%p1", -1),
    );
    let (_, memory) = Kernel { body: &body, threads: 128, input: bytemuck::cast_slice(&input), ..WARP }.run();
    for (thread, index) in (0..128).flat_map(|thread| (0..N / 2).map(move |index| (thread, index))) {
        let (row, column) =
            (thread / 32 * 16 + thread % 32 / 4 + index / 2 % 2 * 8, index / 4 * 8 + thread % 4 * 2 + index % 2);
        let once: u32 = (0..k).map(|at| a[(row * k + at) as usize] * b[(column * k + at) as usize]).sum();
        let own = &memory[32768 + 64 * thread as usize..];
        let found = match sum {
            "f16" => match u16::from_le_bytes(own.as_chunks().0[index as usize]) {
                0 => 0.0,
                half => f32::from_bits((u32::from(half) << 13) + (112 << 23)),
            },
            "f32" => f32::from_le_bytes(own.as_chunks().0[index as usize]),
            _ => i32::from_le_bytes(own.as_chunks().0[index as usize]) as f32 / 3.0,
        };
        assert_eq!(found, once as f32, "{ty} {sum}, {of_a:?}, {of_b:?}: row {row}, column {column}");
    }
}

#[test]
fn every_type_is_multiplied_from_registers_and_from_shared_memory() {
    let kinds = [("f16", 16, "f16"), ("bf16", 16, "f32"), ("tf32", 32, "f32"), ("e4m3", 8, "f32"), ("e5m2", 8, "f16")];
    for kind in kinds.into_iter().chain([("s8", 8, "s32"), ("u8", 8, "s32"), ("b1", 1, "s32")]) {
        let layout = Layout { is_k_major: true, swizzle: 64 };
        check(kind, None, layout);
        check(kind, Some(layout), layout);
    }
}

#[test]
fn every_layout_and_swizzle_is_read() {
    for (swizzle, is_k_major) in [16, 32, 64, 128].into_iter().flat_map(|swizzle| [(swizzle, true), (swizzle, false)]) {
        let [of_a, of_b] = [is_k_major, !is_k_major].map(|is_k_major| Layout { is_k_major, swizzle });
        check(("f16", 16, "f32"), Some(of_a), of_b);
    }
}
