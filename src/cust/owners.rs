//! Whose reports are whose, when threads that check themselves share a context, as parallel tests do.
//!
//! An *owner* is the thread of a `#[test]`, or one other than `main` that has called `Device::for_cust`. The ring holds
//! the reports of one owner at a time: before another launches, the context is waited for and they are set aside.

use std::backtrace::Backtrace;
use std::cell::OnceCell;
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use ptxsan_hooks::Session;
use ptxsan_host_rt::Drained;

use crate::{Device, Outcome, Report, Result};

#[derive(Clone)]
pub(super) struct Owner {
    /// Its thread holds the only strong reference.
    thread: Weak<()>,
    is_test: bool,
}

thread_local! {
    static IS_TEST: bool = is_test();
    static THIS_THREAD: OnceCell<Arc<()>> = const { OnceCell::new() };
}

fn is_main() -> bool {
    std::thread::current().name() == Some("main")
}

/// The test harness names each thread for its test, so only a named thread's stack need be read.
fn is_test() -> bool {
    let is_named = std::thread::current().name().is_some() && !is_main();
    is_named && Backtrace::force_capture().to_string().contains(" test::run_test")
}

impl Owner {
    /// Makes the calling thread one, unless it is `main`.
    pub fn enrol() {
        if !is_main() {
            let _ = THIS_THREAD.try_with(|thread| drop(thread.set(Arc::default())));
        }
    }

    /// The calling thread, if it is one.
    pub fn current() -> Option<Self> {
        let is_test = IS_TEST.with(|is_test| *is_test);
        if is_test {
            Self::enrol();
        }
        THIS_THREAD.try_with(|thread| Some(Self { thread: Arc::downgrade(thread.get()?), is_test })).ok()?
    }

    pub fn is_running_test(&self) -> bool {
        self.is_test && !self.has_ended()
    }

    fn has_ended(&self) -> bool {
        self.thread.strong_count() == 0
    }

    fn is(&self, other: Option<&Self>) -> bool {
        other.is_some_and(|other| self.thread.ptr_eq(&other.thread))
    }

    /// A test's reports never go to another test. Any other owner's are kept only from threads like itself.
    fn gives_to(&self, taker: Option<&Self>) -> bool {
        let is_alike = taker.is_some_and(|taker| taker.is_test == self.is_test);
        self.is(taker) || if self.is_test { self.has_ended() && !is_alike } else { self.has_ended() || !is_alike }
    }
}

/// The reports of one device that the program has not been given yet.
#[derive(Default)]
pub(super) struct Undelivered {
    /// Whose launches the ring may hold reports of.
    holder: Option<Owner>,
    set_aside: Vec<(Option<Owner>, Outcome)>,
}

#[derive(Clone)]
pub(super) struct SharedDevice {
    pub device: Device,
    pub session: &'static Session,
    undelivered: Arc<Mutex<Undelivered>>,
}

impl SharedDevice {
    pub fn new(device: Device, session: &'static Session) -> Self {
        Self { device, session, undelivered: Arc::default() }
    }

    /// Readies the ring for a launch of `owner`'s, which is to be made while the result is held. A launch that has no
    /// owner joins those that are running, so that the kernels of one program's threads still run side by side.
    pub fn turn_of(&self, owner: Option<Owner>) -> MutexGuard<'_, Undelivered> {
        let mut undelivered = self.undelivered.lock();
        let must_leave = |holder: &Owner| !holder.is(owner.as_ref()) && (owner.is_some() || holder.has_ended());
        if undelivered.holder.as_ref().is_some_and(must_leave) {
            // An error is sticky, so the launch gets it too.
            let _ = self.empty_ring(&mut undelivered);
        }
        undelivered.holder = owner.or(undelivered.holder.take());
        undelivered
    }

    fn empty_ring(&self, undelivered: &mut MutexGuard<Undelivered>) -> Result<()> {
        // A kernel may be waiting for another of its owner's, which must be able to start meanwhile.
        let _ = MutexGuard::unlocked(undelivered, || self.device.0.context.enter()?.wait_for_all());
        let (outcome, holder) = (self.device.drain_ring()?, undelivered.holder.take());
        if !outcome.is_clean() || outcome.aborted {
            undelivered.set_aside.push((holder, outcome));
        }
        Ok(())
    }

    /// [`Device::drain`], of what the calling thread may have.
    pub fn drain(&self) -> Result<Outcome> {
        let (taker, mut undelivered) = (Owner::current(), self.undelivered.lock());
        let (emptied, mut all) = (self.empty_ring(&mut undelivered), Outcome::new(Drained::default(), false));
        let may_take =
            |(owner, _): &mut (Option<Owner>, _)| owner.as_ref().is_none_or(|one| one.gives_to(taker.as_ref()));
        for (_, outcome) in undelivered.set_aside.extract_if(.., may_take) {
            all.reports.extend(outcome.reports);
            (all.dropped, all.aborted) = (all.dropped + outcome.dropped, all.aborted || outcome.aborted);
        }
        match emptied {
            Err(error) if all.reports.is_empty() => Err(error),
            emptied => Ok(Outcome { aborted: all.aborted || emptied.is_err(), ..all }),
        }
    }

    /// What nobody has asked for. It waits for nothing, since a kernel may be meant to run for ever.
    pub fn leftovers(&self) -> Vec<Report> {
        let set_aside = self.undelivered.try_lock().map(|mut undelivered| std::mem::take(&mut undelivered.set_aside));
        let earlier = set_aside.into_iter().flatten().flat_map(|(_, outcome)| outcome.reports);
        earlier.chain(self.device.0.sanitizer.drain().reports).collect()
    }
}
