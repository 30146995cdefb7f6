//! Use after free, bad frees and leaks, each with the host's lines.

use ptxsan::Access::{self, Read, Write};
use ptxsan::{Error, Frame, Kind, Report};

use crate::expect::{fault, lines_in, out_of_bounds};
use crate::mode::Mode;
use crate::rig::{Rig, options};
use crate::source::GLOBAL;

cases!(every_mode: write_after_free);
cases!([inline_recover, calls_recover]: read_through_a_stale_interior_pointer, memory_reused_after_quarantine);
cases!([inline_recover, calls_recover]: empty_allocation, large_allocation);
cases!([inline_recover, inline_abort]: double_free, invalid_free, leak);

/// The innermost line that is in this file.
fn line_here(frames: &[Frame]) -> Option<u32> {
    lines_in(frames, file!()).first().copied()
}

#[track_caller]
fn refusal(result: ptxsan::Result<()>) -> Report {
    match result {
        Err(Error::Reported(report)) => *report,
        other => panic!("expected a report, and got {other:?}"),
    }
}

fn write_after_free(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (p, allocated) = (t.device.malloc(128).unwrap(), line!());
    t.passes("store", 32, args![p, 0i64]);
    let ((), freed) = (t.device.free(p).unwrap(), line!());
    // Without a quarantine, this one would take the freed one's place.
    let successor = t.buffer(&[1u32; 32]);
    let expected = fault(Kind::UseAfterFree, Write, 4).in_object(128, 0..=124).at("store").hits(32);
    let (reports, launched) = (t.launch("store", 32, args![p, 0i64]), line!());
    let report = t.expect(reports, &[expected]).remove(0);
    let object = report.object.as_ref().unwrap();
    let lines = [&object.allocated, &object.freed, &report.launched].map(|frames| line_here(frames));
    assert_eq!(lines, [allocated, freed, launched].map(Some), "\n{report}");
    t.if_recovered(&successor, &[1; 32]);
}

fn read_through_a_stale_interior_pointer(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let (out, p) = (t.buffer(&[0u32]), t.buffer(&[5u32; 4]));
    let last = p.address() + 12;
    t.passes("load", 1, args![out, last, 0i64]);
    drop(p);
    t.faults("load", 1, args![out, last, 0i64], fault(Kind::UseAfterFree, Read, 4).in_object(16, 12..=12).at("load"));
    assert_eq!(t.read(&out), [0]);
}

/// Addresses come back with other sizes, and nothing of their earlier owners may be left.
fn memory_reused_after_quarantine(mode: Mode) {
    let t = Rig::with(mode, GLOBAL, &options(mode).quarantine(4096));
    for round in 0..40u32 {
        let words = 1 + round * 37 % 200;
        let (p, size) = (t.buffer(&vec![0u32; words as usize]), 4 * u64::from(words));
        t.passes("store", words, args![p, 0i64]);
        t.faults("store", words, args![p, 1i64], out_of_bounds(Write, 4, size as i64, size).at("store"));
    }
}

fn empty_allocation(mode: Mode) {
    let t = Rig::new(mode, GLOBAL);
    let p = t.buffer::<u32>(&[]);
    t.faults("store", 1, args![p, 0i64], out_of_bounds(Write, 4, 0, 0).at("store"));
}

/// It spans entries of the shadow's upper levels, and ends in the middle of one of each level.
fn large_allocation(mode: Mode) {
    const WORDS: i64 = (40 << 18) + 12_345;
    let t = Rig::new(mode, GLOBAL);
    let p = t.device.alloc::<u32>(WORDS as usize).unwrap();
    for index in [0, WORDS / 3, WORDS / 2, WORDS - 1] {
        t.passes("store", 1, args![p, index]);
    }
    t.faults("store", 1, args![p, WORDS], out_of_bounds(Write, 4, 4 * WORDS, 4 * WORDS as u64).at("store"));
}

fn double_free(mode: Mode) {
    let device = Rig::new(mode, GLOBAL).device;
    let p = device.malloc(100).unwrap();
    let ((), first) = (device.free(p).unwrap(), line!());
    assert!(device.summary().is_clean());
    let (report, second) = (refusal(device.free(p)), line!());
    assert_eq!((report.kind, report.access, report.address), (Kind::DoubleFree, Access::None, p));
    assert_eq!(line_here(&report.frames), Some(second));
    assert_eq!(report.object.map(|object| (object.size, line_here(&object.freed))), Some((100, Some(first))));
    assert_eq!(device.summary().findings, 1);
}

fn invalid_free(mode: Mode) {
    let device = Rig::new(mode, GLOBAL).device;
    let p = device.malloc(100).unwrap();
    let (report, line) = (refusal(device.free(p + 1)), line!());
    assert_eq!((report.kind, line_here(&report.frames)), (Kind::InvalidFree, Some(line)));
    assert_eq!(report.object.map(|object| (object.size, object.offset)), Some((100, 1)));
    assert_eq!(refusal(device.free(0x1234)).kind, Kind::InvalidFree);
    // Neither call was carried out.
    device.free(p).unwrap();
}

fn leak(mode: Mode) {
    let device = Rig::new(mode, GLOBAL).device;
    device.free(device.malloc(100).unwrap()).unwrap();
    assert_eq!(device.leaks(), []);
    let (p, line) = (device.malloc(1001).unwrap(), line!());
    let [report] = &device.leaks()[..] else { panic!("expected one leak") };
    assert_eq!((report.kind, report.address, line_here(&report.frames)), (Kind::Leak, p, Some(line)));
    assert_eq!(report.object.as_ref().map(|object| object.size), Some(1001));
}
