//! Finds a missing `fence.proxy.async`: `wgmma` and bulk copies read shared memory through the async proxy, which sees
//! a thread's ordinary stores only after such a fence.
//!
//! PTX lets any thread that is ordered between the two run the fence. So any fence in the cluster between them counts.

use ptxsan_driver::Problem;
use ptxsan_executor::observer::{Location, MemoryAccess, Threads, each};
use ptxsan_ptx::op::{AccessKind, AsyncGroup, Completion};

use super::Cluster;
use crate::job::{Party, SiteId};

/// Bytes that are told apart.
const CHUNK: usize = 16;

#[derive(Default)]
pub struct Proxies {
    /// For each block and chunk, the count of fences at its last ordinary store, and who made that.
    stores: Vec<Vec<(u32, Party)>>,
    /// It starts above that of any store of an earlier cluster.
    fences: u32,
    has_unfenced: bool,
}

impl Proxies {
    pub fn fence(&mut self) {
        (self.fences, self.has_unfenced) = (self.fences.wrapping_add(1), false);
    }
}

impl Cluster<'_> {
    pub(super) fn check_proxy(&mut self, threads: Threads, site: SiteId, access: &MemoryAccess<'_>) {
        let Location::Shared { rank, .. } = access.base else { return };
        let is_async = access.completion.is_some_and(|it| it != Completion::Group(AsyncGroup::Copy));
        let is_store = access.completion.is_none() && access.kind != AccessKind::Read;
        if !(is_store || (is_async && self.state.proxies.has_unfenced)) {
            return;
        }
        let (party, Proxies { stores, fences, has_unfenced }) = (self.party(threads, site), &mut self.state.proxies);
        stores.resize_with(stores.len().max(rank as usize + 1), Vec::new);
        let (stores, mut unfenced) = (&mut stores[rank as usize], None);
        for offset in each(threads.lanes).map(|lane| access.offsets.0[lane] as usize) {
            let chunks = offset / CHUNK..(offset + access.size as usize).div_ceil(CHUNK);
            stores.resize(stores.len().max(chunks.end), Default::default());
            let mut chunks = (chunks.start..).zip(&mut stores[chunks]);
            match access.kind {
                AccessKind::Read => {
                    unfenced = unfenced.or(chunks.find(|(_, it)| it.0 == *fences).map(|(at, it)| (at, it.1)))
                }
                _ => chunks.for_each(|(_, it)| *it = (if is_store { *fences } else { 0 }, party)),
            }
        }
        *has_unfenced |= is_store;
        if let Some((chunk, store)) = unfenced {
            let location = Location::Shared { rank, offset: (chunk * CHUNK) as u32 };
            self.report(Problem::NoProxyFence, party, Some(store), Some(location));
        }
    }
}
