//! Deals a launch's clusters to host threads, in order.
//!
//! A thread takes a *hand* of neighbours at once, since those mostly touch neighbouring memory: its core then reads
//! ahead, and shares few cache lines with another. A hand is as large as takes about [`HAND_TIME`], so slow clusters,
//! and those that wait for each other, are dealt one by one.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::cores::CORES;

const HAND_TIME: Duration = Duration::from_micros(300);
const LARGEST_HAND: u64 = 256;

pub struct Dealer {
    clusters: u64,
    dealt: AtomicU64,
}

#[derive(Default)]
pub struct Hand {
    left: Range<u64>,
    size: u64,
    dealt_at: Option<Instant>,
}

impl Dealer {
    pub fn new(clusters: u64) -> Self {
        Self { clusters, dealt: AtomicU64::new(0) }
    }

    /// The clusters that no thread has yet.
    pub fn undealt(&self) -> u64 {
        self.clusters.saturating_sub(self.dealt.load(Relaxed))
    }

    /// The index of the next cluster for the thread that has this hand.
    pub fn next(&self, hand: &mut Hand) -> Option<u64> {
        if hand.left.is_empty() {
            let (now, undealt) = (Instant::now(), self.undealt());
            let was_quick = hand.dealt_at.replace(now).is_some_and(|then| now - then < HAND_TIME);
            let wanted = if was_quick { 2 * hand.size } else { hand.size / 2 };
            // Towards the end, hands shrink, so that all threads finish together.
            let share = if undealt > 8 { undealt / (4 * *CORES as u64) } else { 1 };
            hand.size = wanted.min(share).clamp(1, LARGEST_HAND);
            let first = self.dealt.fetch_add(hand.size, Relaxed);
            hand.left = first..self.clusters.min(first + hand.size);
        }
        hand.left.next()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cluster_is_dealt_once_and_each_thread_gets_its_own_in_order() {
        for clusters in [0, 1, 9, 10_000] {
            let (dealer, mut rng) = (Dealer::new(clusters), fastrand::Rng::with_seed(1));
            let mut threads: Vec<(Hand, Vec<u64>)> = (0..3).map(|_| Default::default()).collect();
            for turn in 0..4 * clusters as usize {
                let (hand, got) = &mut threads[if turn < clusters as usize { rng.usize(..3) } else { turn % 3 }];
                got.extend(dealer.next(hand));
            }
            assert!(threads.iter_mut().all(|(hand, got)| got.is_sorted() && dealer.next(hand).is_none()));
            let mut all: Vec<u64> = threads.into_iter().flat_map(|(_, got)| got).collect();
            all.sort_unstable();
            assert!(all.into_iter().eq(0..clusters));
        }
    }
}
