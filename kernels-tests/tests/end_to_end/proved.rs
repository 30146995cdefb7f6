//! A launch goes without checks where its arguments prove it safe, and with them where they are off by one.

use ptxsan::{Arg, Device, Kind, Module, Shape};

use crate::mode::Mode;
use crate::rig::{counting, options};
use crate::source::{CLANG, NVCC_12, RUSTC, TRITON_ADD, TRITON_SOFTMAX};

cases!([inline_recover]: each_compiler_s_code, an_outcome_serves_only_like_launches, indexed_arrays, a_loaded_limit);

/// Whether the launch was proved, and what it found.
fn launch(module: &Module, kernel: &str, shape: Shape, args: &[Arg]) -> (bool, Vec<Kind>) {
    let outcome = module.kernel(kernel).unwrap().launch(shape, args).unwrap();
    (outcome.entry.unwrap().ends_with("$proved"), outcome.reports.iter().map(|report| report.kind).collect())
}

fn each_compiler_s_code(mode: Mode) {
    let device = Device::open(&options(mode)).unwrap();
    let (out, x) = (device.upload(&[0f32; 101]).unwrap(), device.upload(&[2f32; 100]).unwrap());
    for (fits, expected) in [(100, (true, vec![])), (101, (false, vec![Kind::OutOfBounds]))] {
        for source in [NVCC_12, CLANG, RUSTC] {
            let module = device.load(&source.ptx(mode.build)).unwrap();
            assert_eq!(
                launch(&module, "saxpy", Shape::linear(1, fits), args![out, x, 3f32]),
                expected,
                "{}",
                source.file
            );
        }
        let softmax = device.load(&TRITON_SOFTMAX.ptx(mode.build)).unwrap();
        let shape = Shape::linear(1, 128).shared(16);
        assert_eq!(launch(&softmax, "softmax", shape, args![out, x, fits as i32, 0u64, 0u64]), expected);
        let add = device.load(&TRITON_ADD.ptx(mode.build)).unwrap();
        assert_eq!(launch(&add, "add", shape, args![out, out, x, fits as i32, 0u64, 0u64]), expected);
    }
}

fn an_outcome_serves_only_like_launches(mode: Mode) {
    let device = Device::open(&options(mode)).unwrap();
    let module = device.load(&CLANG.ptx(mode.build)).unwrap();
    let iota = |address: u64| launch(&module, "iota", Shape::linear(1, 8), args![address]);
    let [first, second, short] = [8, 8, 7].map(|length| device.alloc::<u32>(length).unwrap());
    assert_eq!([iota(first.address()), iota(second.address())], [(true, vec![]), (true, vec![])]);
    assert_eq!(iota(short.address()), (false, vec![Kind::OutOfBounds]));
    let freed = first.address();
    drop(first);
    assert_eq!(iota(freed), (false, vec![Kind::UseAfterFree]));
    assert!(!iota(second.address() + 4).0 && !iota(second.address() - 4).0 && iota(second.address()).0);
}

/// An access that only loaded data keeps in bounds has its check, and costs the others no proof.
fn a_loaded_limit(mode: Mode) {
    let device = Device::open(&options(mode)).unwrap();
    // No trial gets past the first guard of the second kernel.
    for rare in ["", "ld.param.u32 n, [key]; setp.ne.u32 past, n, 77; @past ret;"] {
        let text = format!(
            ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 out, .param .u64 count, .param .u32 key) {{
            .reg .b32 t, n; .reg .b64 p; .reg .pred past; {rare}
            ld.param.u64 p, [count]; ld.global.u32 n, [p]; mov.u32 t, %tid.x; setp.ge.u32 past, t, n; @past ret;
            ld.param.u64 p, [out]; mad.wide.u32 p, t, 4, p; st.global.u32 [p], t; ret; }}"
        );
        let (module, out) = (device.load(&text).unwrap(), device.alloc::<u32>(5).unwrap());
        for (count, found) in [(5u32, vec![]), (6, vec![Kind::OutOfBounds])] {
            let count = device.upload(&[count]).unwrap();
            assert_eq!(launch(&module, "k", Shape::linear(1, 32), args![out, count, 77u32]), (true, found));
        }
    }
}

fn indexed_arrays(mode: Mode) {
    let device = Device::open(&options(mode)).unwrap();
    let text = ".version 8.0\n.target sm_80\n.address_size 64\n.global .u32 g[5] = {9, 1, 2, 3, 4};
        .entry k(.param .u64 out) { .reg .b32 t, x; .reg .b64 p; .shared .u32 s[8];
        mov.u32 t, %tid.x; ld.global.u32 x, g[t+1]; st.u32 s[t], x; mov.u32 x, s[t]; ld.shared.u32 x, [x];
        ld.param.u64 p, [out]; mad.wide.u32 p, t, 4, p; st.global.u32 [p], x; ret; }";
    let (module, out) = (device.load(text).unwrap(), device.alloc::<u32>(5).unwrap());
    assert_eq!(launch(&module, "k", Shape::linear(1, 4), args![out]), (true, vec![]));
    assert_eq!(out.to_vec().unwrap()[..4], counting(4));
    assert_eq!(launch(&module, "k", Shape::linear(1, 5), args![out]), (false, vec![Kind::OutOfBounds]));
}
