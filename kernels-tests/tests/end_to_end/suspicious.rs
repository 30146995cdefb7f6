//! Correct kernels must run as they do unchecked, with no report.

use crate::mode::Mode;
use crate::rig::{Rig, counting};
use crate::source::SUSPICIOUS;

cases!(every_mode: odd_pointers, no_room_to_spare);
cases!(recover: atomic_on_the_last_byte);
cases!(optimized: widened_load, many_registers_in_a_full_block);

fn odd_pointers(mode: Mode) {
    let t = Rig::new(mode, SUSPICIOUS);
    let (a, b) = (t.buffer(&[1u32, 2, 3, 4]), t.buffer(&[10u32, 20, 30, 40]));
    let out = t.buffer(&[0u32; 4]);
    let gives = |kernel, threads: u32, args: &[_], expected: [u32; 4]| {
        t.passes(kernel, threads, args);
        assert_eq!(t.read(&out), expected, "{kernel}");
    };
    gives("one_based", 4, args![out, a.address() - 4], [1, 2, 3, 4]);
    gives("backwards_from_end", 1, args![out, a.address() + 16, 4i32], [4, 3, 2, 1]);
    gives("by_difference", 4, args![out, a, b], [11, 22, 33, 44]);
    gives("untag", 4, args![out, b.address() | 0xabcd << 48 | 3], [10, 20, 30, 40]);
    gives("by_select", 4, args![out, a, b], [1, 20, 3, 40]);
    gives("offset_first", 4, args![0u64, a, out], [1, 2, 3, 4]);
    gives("offset_first", 2, args![8u64, b, out], [30, 40, 3, 4]);
    gives("optional_input", 4, args![out, 0u64], [7; 4]);
    gives("ping_pong", 4, args![a, out, 5i32], [6, 7, 8, 9]);
}

fn atomic_on_the_last_byte(mode: Mode) {
    let t = Rig::new(mode, SUSPICIOUS);
    let bytes = t.buffer(&[0u8; 7]);
    t.passes("count_in_a_byte", 3, args![bytes, 6]);
    assert_eq!(t.read(&bytes), [0, 0, 0, 0, 0, 0, 3]);
    assert_ne!(t.launch("count_in_a_byte", 1, args![bytes, 8]), []);
}

fn widened_load(mode: Mode) {
    assert!(SUSPICIOUS.ptx(mode.build).contains("used_bytes_mask"), "nvcc no longer widens this load");
    let t = Rig::new(mode, SUSPICIOUS);
    let (out, seven) = (t.buffer(&[0u32; 7]), t.buffer(&counting(7)));
    t.passes("widened", 7, args![out, seven]);
    assert_eq!(t.read(&out), [56; 7]);
}

fn many_registers_in_a_full_block(mode: Mode) {
    let t = Rig::new(mode, SUSPICIOUS);
    let values = counting(52 * 1024);
    let (out, input) = (t.buffer(&vec![0u32; values.len()]), t.buffer(&values));
    t.passes("many_registers", 1024, args![out, input]);
    assert!(t.read(&out).chunks(1024).eq(values.chunks(1024).rev()));
}

/// All of the static shared memory, and all of the parameter block at its old limit and at its new.
fn no_room_to_spare(mode: Mode) {
    let t = Rig::new(mode, SUSPICIOUS);
    let values = counting(48 * 256);
    let (out, input) = (t.buffer(&vec![0u32; values.len()]), t.buffer(&values));
    t.passes("all_static_shared", 1024, args![out, input]);
    assert!(t.read(&out).iter().eq(values.iter().rev()));

    let words: [u32; 1022] = std::array::from_fn(|index| index as u32);
    assert_eq!(t.launch("full_4k_parameters", 3, args![out, words]), []);
    assert_eq!(t.read(&out)[..3], [1021, 1020, 1019]);
    let words: [u32; 8189] = std::array::from_fn(|index| index as u32);
    assert_eq!(t.launch("full_parameters", 3, args![out, words]), []);
    assert_eq!(t.read(&out)[..3], [8188, 8187, 8186]);
}
