//! Every width of access, against an allocation that is too short by one byte.

use ptxsan::Access::{Read, Write};
use ptxsan::Kind;

use crate::expect::{fault, out_of_bounds};
use crate::mode::Mode;
use crate::rig::Rig;
use crate::source::WIDTHS;

// -G splits the vector accesses.
cases!([inline_recover, calls_recover]: one_byte_short, half_aligned);
cases!([inline_abort, calls_abort]: widest_one_byte_short);

const KERNELS: [(&str, usize); 6] =
    [("copy1", 1), ("copy2", 2), ("copy4", 4), ("copy8", 8), ("copy8_as_floats", 8), ("copy16", 16)];

fn check_one_byte_short(t: &Rig, kernel: &'static str, width: usize) {
    let pattern: Vec<u8> = (1..=3 * width as u8).collect();
    let (to, from, short) = (t.buffer(&vec![0u8; 3 * width]), t.buffer(&pattern), t.buffer(&pattern[1..]));
    t.passes(kernel, 1, args![to, from, 2i64]);
    assert_eq!(t.read(&to)[2 * width..], pattern[2 * width..]);

    let past = |access| out_of_bounds(access, width as u64, 2 * width as i64, 3 * width as u64 - 1);
    t.faults(kernel, 1, args![short, from, 2i64], past(Write).at("copy").at(kernel));
    if t.mode.recover {
        assert_eq!(t.read(&short), pattern[1..], "no byte of a skipped store is written");
        t.faults(kernel, 1, args![to, short, 2i64], past(Read).at("copy").at(kernel));
        assert_eq!(t.read(&to), vec![0; 3 * width], "all of a skipped load is 0");
    }
}

fn one_byte_short(mode: Mode) {
    let t = Rig::new(mode, WIDTHS);
    for (kernel, width) in KERNELS {
        check_one_byte_short(&t, kernel, width);
    }
}

fn widest_one_byte_short(mode: Mode) {
    check_one_byte_short(&Rig::new(mode, WIDTHS), "copy16", 16);
}

/// A vector must be aligned as a whole, not only as its elements are.
fn half_aligned(mode: Mode) {
    let t = Rig::new(mode, WIDTHS);
    let (to, from) = (t.buffer(&[0u8; 64]), t.buffer(&[1u8; 64]));
    for &(kernel, width) in &KERNELS[1..] {
        let (width, half) = (width as u64, width as i64 / 2);
        t.passes(kernel, 1, args![to, from.address() + width, 0i64]);
        let expected = fault(Kind::Misaligned, Read, width).in_object(64, half..=half).at("copy").at(kernel);
        t.faults(kernel, 1, args![to, from.address() + width / 2, 0i64], expected);
    }
}
