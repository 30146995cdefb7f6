//! Many threads at one fault do not crowd out another.

use std::thread;

use ptxsan::Access::Write;
use ptxsan::{Kind, Report, Shape};

use crate::expect::{Fault, fault, out_of_bounds};
use crate::mode::Mode;
use crate::rig::Rig;
use crate::source::GLOBAL;

cases!([inline_recover, calls_recover]: counts_are_exact, a_ring_of_one_counts_the_dropped, host_threads_get_their_own);
cases!([inline_recover]: a_million_threads_fault_at_once);
cases!([inline_abort, calls_abort]: abort_gives_one_report);

/// 16,384 threads write past one buffer and one thread before another, with neighbours on every side.
fn crowd_and_loner(t: &Rig) -> (Vec<Report>, [Fault; 2]) {
    let buffers = [(); 5].map(|()| t.buffer(&[1u32; 64]));
    let (a, b, shape) = (&buffers[1], &buffers[3], Shape::linear(64, 256));
    let reports = t.launch("crowd_and_loner", shape, args![a, 64i64, b, -1i64]);
    for buffer in &buffers {
        t.if_recovered(buffer, &[1; 64]);
    }
    let crowd = out_of_bounds(Write, 4, 256, 256).at("crowd").hits(16_384);
    (reports, [crowd, out_of_bounds(Write, 4, -4, 256).at("loner").by_thread(255)])
}

fn counts_are_exact(mode: Mode) {
    let t = Rig::with_ring(mode, GLOBAL, 10);
    let (reports, faults) = crowd_and_loner(&t);
    assert!(reports.iter().any(|report| report.count == 1 && report.block == Some([63, 0, 0])), "{reports:#?}");
    t.expect(reports, &faults);
    assert_eq!(t.device.summary().dropped, 0);
}

fn a_million_threads_fault_at_once(mode: Mode) {
    let t = Rig::with_ring(mode, GLOBAL, 2);
    let (a, b) = (t.buffer(&[1u32; 64]), t.buffer(&[1u32; 64]));
    let reports = t.launch("crowd_and_loner", Shape::linear(4096, 256), args![a, 64i64, b, -1i64]);
    let crowd = out_of_bounds(Write, 4, 256, 256).at("crowd").hits(1 << 20);
    t.expect(reports, &[crowd, out_of_bounds(Write, 4, -4, 256).at("loner")]);
    assert_eq!(t.device.summary().dropped, 0);
}

fn a_ring_of_one_counts_the_dropped(mode: Mode) {
    let t = Rig::with_ring(mode, GLOBAL, 1);
    let (reports, faults) = crowd_and_loner(&t);
    let kept = faults.into_iter().find(|fault| fault.is_placed_as(&reports[0], GLOBAL));
    t.expect(reports, kept.as_slice());
    let summary = t.device.summary();
    assert_eq!(summary.dropped, 1);
    assert!(summary.to_string().contains("dropped"), "{summary}");
}

fn abort_gives_one_report(mode: Mode) {
    let t = Rig::with_ring(mode, GLOBAL, 10);
    let (reports, [crowd, _]) = crowd_and_loner(&t);
    t.expect(reports, &[crowd]);
}

/// Thread `n` overshoots by `n` elements, so a report that reached the wrong caller has the wrong count.
fn host_threads_get_their_own(mode: Mode) {
    let t = &Rig::new(mode, GLOBAL);
    thread::scope(|scope| {
        for excess in 0..4u64 {
            scope.spawn(move || {
                for _ in 0..10 {
                    let p = t.buffer(&[0u32; 32]);
                    t.passes("store", 32, args![p, 0i64]);
                    assert_eq!(t.read(&p), [7; 32]);
                    let past = fault(Kind::OutOfBounds, Write, 4).in_object(128, 128..=136).at("store").hits(excess);
                    t.expect(t.launch("store", 32, args![p, excess]), (excess > 0).then_some(past).as_slice());
                }
            });
        }
    });
}
