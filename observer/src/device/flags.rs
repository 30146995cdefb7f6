//! The locations in global memory that have been released to beyond a cluster, each with the clock of its release sequence.

use rustc_hash::FxHashMap;

use crate::clock::{Clock, Epoch};
use crate::job::Party;

struct Flag {
    clock: Clock,
    /// The last to release to it.
    job: Epoch,
    party: Party,
    /// Whether the clock is also of a job that does not happen before that one.
    is_of_several: bool,
}

#[derive(Default)]
pub struct Flags {
    by_address: FxHashMap<u64, Flag>,
    /// By slot, the last job that has released to any.
    releasers: FxHashMap<u64, u32>,
}

impl Flags {
    /// Whether a job that starts with this clock could learn anything from them.
    pub fn concern(&self, start: &Clock) -> bool {
        self.releasers.iter().any(|(&slot, &tick)| !start.has_job(Epoch { slot, tick }))
    }

    /// What a job that starts with this clock learns by reading `address`, and whether any of that is of other jobs.
    pub fn read(&self, address: u64, job: Epoch, start: &Clock) -> Option<(&Clock, bool)> {
        let flag = self.by_address.get(&address).filter(|flag| flag.is_of_several || !start.has_job(flag.job))?;
        Some((&flag.clock, flag.is_of_several || flag.job != job))
    }

    /// A store, which goes on with the sequence only if it is by the thread that last released.
    pub fn end_sequence(&mut self, address: u64, by: Option<Party>) {
        if self.by_address.get(&address).is_some_and(|flag| Some(flag.party) != by) {
            self.by_address.remove(&address);
        }
    }

    /// `clock` includes `start`. Says whether it is the job's first release.
    pub fn release(&mut self, address: u64, (job, start): (Epoch, &Clock), party: Party, clock: &Clock) -> bool {
        match self.by_address.get_mut(&address).filter(|flag| flag.is_of_several || !start.has_job(flag.job)) {
            Some(flag) => {
                flag.clock.join(clock);
                (flag.is_of_several, flag.job, flag.party) = (flag.is_of_several || flag.job != job, job, party);
            }
            None => {
                drop(self.by_address.insert(address, Flag { clock: clock.clone(), job, party, is_of_several: false }))
            }
        }
        self.releasers.insert(job.slot, job.tick) != Some(job.tick)
    }
}
