//! Assigns a launch's clusters to host threads, in order, by self-scheduling in chunks.
//!
//! A thread takes a chunk of neighbours at once, since those mostly touch neighbouring memory: its core then reads
//! ahead, and shares few cache lines with another. A chunk is as large as takes about [`CHUNK_TIME`], so slow clusters,
//! and those that wait for each other, are assigned one by one.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::cores::CORES;

const CHUNK_TIME: Duration = Duration::from_micros(300);
const LARGEST_CHUNK: u64 = 256;

pub struct Scheduler {
    clusters: u64,
    assigned: AtomicU64,
}

#[derive(Default)]
pub struct Chunk {
    left: Range<u64>,
    size: u64,
    assigned_at: Option<Instant>,
}

impl Scheduler {
    pub fn new(clusters: u64) -> Self {
        Self { clusters, assigned: AtomicU64::new(0) }
    }

    /// The clusters that no thread has yet.
    pub fn unassigned(&self) -> u64 {
        self.clusters.saturating_sub(self.assigned.load(Relaxed))
    }

    /// The index of the next cluster for the thread that has this chunk.
    pub fn next(&self, chunk: &mut Chunk) -> Option<u64> {
        if chunk.left.is_empty() {
            let (now, unassigned) = (Instant::now(), self.unassigned());
            let was_quick = chunk.assigned_at.replace(now).is_some_and(|then| now - then < CHUNK_TIME);
            let wanted = if was_quick { 2 * chunk.size } else { chunk.size / 2 };
            // Towards the end, chunks shrink, so that all threads finish together.
            let share = if unassigned > 8 { unassigned / (4 * *CORES as u64) } else { 1 };
            chunk.size = wanted.min(share).clamp(1, LARGEST_CHUNK);
            let first = self.assigned.fetch_add(chunk.size, Relaxed);
            chunk.left = first..self.clusters.min(first + chunk.size);
        }
        chunk.left.next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cluster_is_assigned_once_and_each_thread_gets_its_own_in_order() {
        for clusters in [0, 1, 9, 10_000] {
            let (scheduler, mut rng) = (Scheduler::new(clusters), fastrand::Rng::with_seed(1));
            let mut threads: Vec<(Chunk, Vec<u64>)> = (0..3).map(|_| Default::default()).collect();
            for turn in 0..4 * clusters as usize {
                let (chunk, got) = &mut threads[if turn < clusters as usize { rng.usize(..3) } else { turn % 3 }];
                got.extend(scheduler.next(chunk));
            }
            assert!(threads.iter_mut().all(|(chunk, got)| got.is_sorted() && scheduler.next(chunk).is_none()));
            let mut all: Vec<u64> = threads.into_iter().flat_map(|(_, got)| got).collect();
            all.sort_unstable();
            assert!(all.into_iter().eq(0..clusters));
        }
    }
}
