//! The ring and the log under every interleaving of a few faulting threads and the host.
//!
//! Both sides are the product's own files, compiled here over the memory of [`model`].

#[expect(dead_code, reason = "the verdict is left out")]
#[path = "../../src/case.rs"]
mod case;
mod model;
#[path = "../../../host-rt/src/ring/published.rs"]
mod published;
#[path = "../../src/ring.rs"]
mod ring;
#[path = "../../src/uses.rs"]
mod uses;

use std::mem::{MaybeUninit, offset_of};

use case::{Case, set};
use context::Context;
use machine::Stop;
use model::{context, machine, memory, pinned};
use ptxsan_abi::check::{Access, Operation, Space};
use ptxsan_abi::control::Control;
use ptxsan_abi::ring::{Fault, Report, RingHeader};
use ptxsan_abi::uses::{ENTRIES, Log};

/// Has thread `id` do `work` on a case that bears its id in several places.
fn thread(
    id: u32,
    (site, launch, recover): (u32, u64, bool),
    work: impl FnOnce(Case) + 'static,
) -> loom::thread::JoinHandle<Option<Stop>> {
    model::spawn(id, move || {
        let (mut facts, access) =
            (MaybeUninit::zeroed(), Access::new(site, Operation::Read, Space::Generic, 1, recover));
        work(Case::about_no_access(&mut facts, id.into(), access, 0, launch));
    })
}

fn fault_at(id: u32, site: u32, recover: bool) -> loom::thread::JoinHandle<Option<Stop>> {
    thread(id, (site, 0, recover), |case| assert!(!case.report(Fault::OutOfBounds, Context)))
}

fn use_by(id: u32, launch: u64, allocation: u64) -> loom::thread::JoinHandle<Option<Stop>> {
    thread(id, (1, launch, true), move |case| {
        set!(case, report.allocation = allocation);
        case.log_use(Context);
    })
}

fn join_all(threads: impl IntoIterator<Item = loom::thread::JoinHandle<Option<Stop>>>) -> Vec<Stop> {
    threads.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
}

/// Checks that all of the report is one thread's.
fn whole(report: Report) -> Report {
    let id = [report.address as u32; 3];
    assert!(id[0] != 0 && (report.module, report.block, report.thread) == (1, id, id), "torn: {report:?}");
    report
}

fn in_slot(slot: *mut Report) -> Option<Report> {
    // SAFETY: the model looks the address up.
    unsafe { published::report(slot) }.map(whole)
}

fn next_use() -> Option<(u64, u64)> {
    // SAFETY: the model looks the addresses up, and only the test's own thread reads the log.
    unsafe { published::next_use(model::log()) }.map(whole).map(|report| (report.launch, report.allocation))
}

fn is_raised() -> bool {
    // SAFETY: the model looks the address up.
    unsafe { pinned::acquire(model::header().cast::<u64>()) != 0 }
}

/// A thread faults at each of `sites` while the host looks at the first slot. No hit may go missing.
fn recover(sites: &'static [u32], slots: u32, has_fences: bool) {
    let mut builder = loom::model::Builder::new();
    // Two threads are tried in every order; three, in every order that interrupts a thread at most three times.
    builder.preemption_bound = (sites.len() > 2).then_some(3);
    builder.check(move || {
        model::reset(slots, has_fences);
        let threads: Vec<_> = sites.iter().zip(1..).map(|(&site, id)| fault_at(id, site, true)).collect();
        let early = in_slot(model::slot(0));
        assert_eq!(join_all(threads), []);

        let reports: Vec<Report> = (0..slots).filter_map(|slot| in_slot(model::slot(slot))).collect();
        assert!(is_raised() && early.is_none_or(|early| early == reports[0]));
        let mut unreported = sites.to_vec();
        for report in &reports {
            let site = Access(report.access).site();
            assert_eq!(sites[report.address as usize - 1], site);
            assert_eq!(model::hits(report.counter), unreported.extract_if(.., |other| *other == site).count() as u64);
        }
        unreported.dedup();
        assert!(unreported.is_empty() || reports.len() == slots as usize);
        assert_eq!(model::read(model::control_field(offset_of!(Control, dropped))), unreported.len() as u64);
    });
}

#[test]
fn two_faults_each_get_a_slot() {
    recover(&[1, 2], 2, true);
}

#[test]
fn three_threads_at_two_faults_are_counted_or_dropped() {
    recover(&[1, 1, 2], 1, true);
}

#[test]
#[should_panic(expected = "Causality violation")]
fn without_the_fences_a_report_is_torn() {
    recover(&[1], 1, false);
}

#[test]
fn the_flag_is_raised_only_after_a_report() {
    loom::model(|| {
        model::reset(1, true);
        let threads = [1, 2].map(|id| fault_at(id, 1, true));
        assert!(!is_raised() || in_slot(model::slot(0)).is_some());
        join_all(threads);
    });
}

#[test]
fn one_thread_aborts_once_its_report_is_whole() {
    loom::model(|| {
        model::reset(1, true);
        let fatal = || in_slot(model::header().wrapping_byte_add(offset_of!(RingHeader, fatal)).cast());
        let threads = [1, 2].map(|id| fault_at(id, id, false));
        assert!(!is_raised() || fatal().is_some());
        let stops = join_all(threads);
        let expected = [1, 2].map(|id| if id == fatal().unwrap().address { Stop::Trap } else { Stop::Exit });
        assert_eq!(stops, expected);
    });
}

fn is_overrun() -> bool {
    model::read(model::log() as u64 + offset_of!(Log, overrun) as u64) != 0
}

/// Two threads use an allocation while the host reads. Returns all that it gets, sorted.
fn logged(launches: [u64; 2]) -> Vec<(u64, u64)> {
    let threads = [use_by(1, launches[0], 7), use_by(2, launches[1], 7)];
    let mut found = Vec::from_iter(next_use());
    join_all(threads);
    found.extend(std::iter::from_fn(next_use));
    found.sort();
    found
}

#[test]
fn a_launch_logs_an_allocation_once() {
    loom::model(|| {
        model::reset(1, true);
        // The log wraps around after the first entry.
        model::write(model::log() as u64, ENTRIES - 1);
        model::write(model::control_field(offset_of!(Control, logged)), ENTRIES - 1);
        assert_eq!(logged([5, 5]), [(5, 7)]);
        assert!(!is_overrun() && uses::is_noted(Context, 5, 7) && !uses::is_noted(Context, 6, 7));
    });
}

#[test]
fn launches_that_fight_for_a_note_are_both_logged() {
    loom::model(|| {
        model::reset(1, true);
        model::write(model::log() as u64, ENTRIES - 2);
        model::write(model::control_field(offset_of!(Control, logged)), ENTRIES - 2);
        assert_eq!(logged([5, 6]), [(5, 7), (6, 7)]);
        assert!(!is_overrun());
    });
}

#[test]
fn a_full_log_reuses_an_entry_only_once_it_is_read_or_says_that_it_lost_one() {
    loom::model(|| {
        model::reset(1, true);
        join_all([use_by(3, 4, 7)]);
        // All other entries are taken, by threads that have yet to write them.
        model::write(model::control_field(offset_of!(Control, logged)), ENTRIES);
        let threads = [use_by(1, 5, 7), use_by(2, 6, 7)];
        assert_eq!(next_use(), Some((4, 7)));
        join_all(threads);
        let taken = model::read(model::control_field(offset_of!(Control, logged))) - ENTRIES;
        assert!(is_overrun() && taken <= 1);
        assert_eq!(in_slot(model::entry(0)).is_some(), taken == 1);
    });
}
