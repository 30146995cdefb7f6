//! A loop whose accesses are compared before it starts finds what the loop with a check at each would find.

use ptxsan::Access::{Read, Write};

use crate::expect::out_of_bounds;
use crate::mode::Mode;
use crate::rig::Rig;
use crate::source::LOOPS;

cases!([inline_recover, inline_abort]: either_end_of_a_stride, an_index_that_wraps, a_loaded_index_in_any_iteration);

fn either_end_of_a_stride(mode: Mode) {
    let t = Rig::new(mode, LOOPS);
    let (input, out) = (t.buffer(&Vec::from_iter(0..46u32)), t.buffer(&[0u32]));
    for (first, count, stride) in [(0, 16, 3), (45, 16, -3), (7, 9, 0), (99, 0, 1), (1, 45, 1)] {
        t.passes("sum_strided", 1, args![input, first, count, stride, out]);
        assert_eq!(t.read(&out), [(0..count).map(|k: i32| (first + k * stride) as u32).sum::<u32>()]);
    }
    let fault = |offset| out_of_bounds(Read, 4, offset, 184).at("sum_strided");
    t.faults("sum_strided", 1, args![input, 1, 16, 3, out], fault(184));
    if mode.recover {
        t.faults("sum_strided", 1, args![input, 44, 16, -3, out], fault(-4));
    }
}

/// The first index and the last are both in bounds, and the one between is not.
fn an_index_that_wraps(mode: Mode) {
    let t = Rig::new(mode, LOOPS);
    let out = t.buffer(&[9u32; 8]);
    t.passes("fill_strided", 1, args![out, 7u32, 1u32, -2]);
    assert_eq!(t.read(&out), [9, 9, 9, 3, 9, 5, 9, 7]);
    let step = 0x8000_0001u32;
    let fault = out_of_bounds(Write, 4, 4 * i64::from(step), 32).at("fill_strided");
    t.faults("fill_strided", 1, args![out, 0u32, step.wrapping_mul(3), step], fault);
    t.if_recovered(&out, &[0, 9, 2, 3, 9, 5, 9, 7]);
}

fn a_loaded_index_in_any_iteration(mode: Mode) {
    let t = Rig::new(mode, LOOPS);
    let (input, out) = (t.buffer(&Vec::from_iter(1..10u32)), t.buffer(&[0u32]));
    let indices = t.buffer(&Vec::from_iter(0..9i32));
    t.passes("sum_gathered", 1, args![input, indices, 9, out]);
    assert_eq!(t.read(&out), [123_456_789]);
    for bad in [5, 0, 7, 8].into_iter().take(if mode.recover { 4 } else { 1 }) {
        let indices = t.buffer(&Vec::from_iter((0..9i32).map(|k| if k == bad { 9 } else { k })));
        t.faults("sum_gathered", 1, args![input, indices, 9, out], out_of_bounds(Read, 4, 36, 36).at("sum_gathered"));
        t.if_recovered(&out, &[123_456_789 - (bad as u32 + 1) * 10u32.pow(8 - bad as u32)]);
    }
}
