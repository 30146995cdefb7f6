//! What the whole device keeps: shadow memory for global memory, the flags that have been released, and the host's clock.
//!
//! All of it is dropped whenever no job is pending and the host has waited for every one, since nothing can then race with
//! the past. The locks are taken in the order of the fields of [`Detector`].

mod flags;
mod host;
mod page;
mod reads;
mod shadow;
mod transfers;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use parking_lot::{Mutex, MutexGuard};

pub(crate) use self::flags::Flags;
use self::host::Host;
pub use self::host::Pending;
pub(crate) use self::shadow::Commit;
use self::shadow::Shadow;
pub use self::transfers::Transfer;
use crate::clock::{Clock, Epoch};
use crate::findings::Conflicts;
use crate::job::{Job, JobKind, Party, Work};
use crate::launch::Launch;
use crate::log::Log;

/// Finds the races among the jobs of one address space.
#[derive(Default)]
pub struct Detector {
    host: Mutex<Host>,
    flags: Mutex<Flags>,
    shadow: Mutex<Shadow>,
    /// Changes whenever another job releases to a flag.
    flags_version: AtomicU32,
    observations: AtomicU32,
}

impl Detector {
    pub(crate) fn start(&self, work: &Work, kind: JobKind) -> Arc<Job> {
        let job = Arc::new(Job { epoch: self.host.lock().start(work.slot), tag: work.tag, kind });
        self.shadow.lock().add_job(job.clone());
        job
    }

    /// The memory has been freed, and its addresses may be given out again.
    pub fn forget(&self, range: Range<u64>) {
        self.shadow.lock().forget(range);
    }

    pub(crate) fn commit(&self, launch: &Launch<'_>, log: &Log, commit: Commit, conflicts: &mut Conflicts) {
        if !log.pieces.is_empty() {
            self.shadow.lock().commit(launch, log, &commit, conflicts);
        }
    }

    pub(crate) fn flags(&self) -> MutexGuard<'_, Flags> {
        self.flags.lock()
    }

    pub(crate) fn flags_version(&self) -> u32 {
        self.flags_version.load(SeqCst)
    }

    /// `by` is a job, with all that happens before it.
    pub(crate) fn release(&self, flags: &mut Flags, address: u64, by: (Epoch, &Clock), party: Party, clock: &Clock) {
        if flags.release(address, by, party, clock) {
            self.flags_version.fetch_add(1, SeqCst);
        }
    }

    /// Stamps put strong accesses to global memory in the order in which they really ran. A write takes this one before
    /// it runs. A read may have observed it if [its own](Self::observe) is no lower.
    pub(crate) fn stamp(&self) -> u32 {
        self.observations.load(Relaxed).wrapping_add(1)
    }

    /// The stamp of a strong read that has just run.
    pub(crate) fn observe(&self) -> u32 {
        self.observations.fetch_add(1, SeqCst).wrapping_add(1).max(1)
    }
}
