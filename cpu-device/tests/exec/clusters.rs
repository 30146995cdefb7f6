//! Clusters, and the asynchronous operations that cross them.

use crate::memory::counting;
use crate::rig::{Kernel, WARP};

const SYNC: &str = "barrier.cluster.arrive; barrier.cluster.wait;";

/// Runs `body` in two clusters of four warps, between two meetings of the cluster, and then `after`.
///
/// `tile` holds each thread's index, `gate` is an `mbarrier` for one arrival, and `%p0` holds in the first thread.
/// `%r10` and `%r11` are their addresses in the next block, and `%r12` is the offset of the thread's word.
fn in_clusters(body: &str, after: &str) -> (Vec<u32>, Vec<u8>) {
    let body = &format!(
        ".shared .align 16 .b32 tile[64]; .shared .b64 gate; mov.u32 %r12, %tid.x; setp.eq.u32 %p0, %r12, 0;
        shl.b32 %r12, %r12, 2; mov.u32 %r13, tile; add.u32 %r13, %r13, %r12;
        st.shared.u32 [%r13], %t; st.shared.u32 [%r13+128], 1000;
        @%p0 mbarrier.init.shared.b64 [gate], 1; fence.mbarrier_init.release.cluster; fence.proxy.async;
        mov.u32 %r14, %cluster_ctarank; add.u32 %r15, %r14, 1; and.b32 %r15, %r15, 3;
        mapa.shared::cluster.u32 %r10, tile, %r15; mapa.shared::cluster.u32 %r11, gate, %r15;
        {SYNC} {body} {SYNC} {after}"
    );
    Kernel { body, blocks: 8, cluster: 4, input: &counting(), ..WARP }.run()
}

/// The thread with the same index in the block `steps` further on in its cluster.
fn neighbour(t: u32, steps: u32) -> u32 {
    t / 128 * 128 + (t + 32 * steps) % 128
}

/// The words that each thread finds in the second half of `tile`, once `body` has sent its block 128 bytes.
fn received(body: &str) -> Vec<u32> {
    let wait = "WAIT: mbarrier.try_wait.parity.acquire.cluster.shared.b64 %p1, [gate], 0; @!%p1 bra WAIT;";
    let body = format!("@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [gate], 128; {body} {wait}");
    in_clusters(&body, "ld.shared.u32 %out, [%r13+128];").0
}

fn all(expected: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..256).map(expected).collect()
}

#[test]
fn special_registers_describe_the_cluster() {
    let body = "mov.u32 %r1, %clusterid.x; mov.u32 %r2, %nclusterid.x; mov.u32 %r3, %cluster_ctaid.x;
        mov.u32 %r4, %cluster_nctaid.x; mov.u32 %r5, %cluster_nctarank; mov.pred %p0, %is_explicit_cluster;
        selp.b32 %out, 1, 0, %p0; mad.lo.u32 %out, %out, 10, %r1; mad.lo.u32 %out, %out, 10, %r2;
        mad.lo.u32 %out, %out, 10, %r3; mad.lo.u32 %out, %out, 10, %r4; mad.lo.u32 %out, %out, 10, %r5;";
    Kernel { body, blocks: 6, cluster: 3, ..WARP }.gives(|t| 102_033 + t / 96 * 10_000 + t / 32 % 3 * 100);
    Kernel { body, blocks: 2, ..WARP }.gives(|t| 2011 + t / 32 * 10_000);
}

#[test]
fn a_block_reaches_its_neighbours_shared_memory() {
    let load = "add.u32 %r1, %r10, %r12; ld.shared::cluster.u32 %out, [%r1];";
    assert_eq!(in_clusters(load, "").0, all(|t| neighbour(t, 1)));
    let add = "cvt.u64.u32 %d1, %r13; cvta.shared.u64 %d1, %d1; mapa.u64 %d1, %d1, 0; red.add.u32 [%d1+128], %r14;";
    let sums = in_clusters(add, "ld.shared.u32 %out, [%r13+128];").0;
    assert_eq!(sums, all(|t| if t % 128 < 32 { 1006 } else { 1000 }));
}

#[test]
fn an_address_tells_its_block() {
    let body = "cvta.shared.u64 %d1, tile; mapa.u64 %d2, %d1, 2; getctarank.u64 %r1, %d1;
        getctarank.shared::cluster.u32 %r2, %r10; mad.lo.u32 %out, %r1, 10, %r2;
        isspacep.shared %p1, %d2; @%p1 add.u32 %out, %out, 100;
        isspacep.shared::cluster %p1, %d2; @%p1 add.u32 %out, %out, 1000;
        isspacep.global %p1, %d2; @%p1 add.u32 %out, %out, 10000;";
    let expected = |rank| 1000 + 100 * u32::from(rank == 2) + 10 * rank + (rank + 1) % 4;
    assert_eq!(in_clusters(body, "").0, all(|t| expected(t / 32 % 4)));
}

#[test]
fn asynchronous_stores_signal_the_receiver() {
    let send = |operation: &str| {
        let access = "shared::cluster.mbarrier::complete_tx::bytes";
        received(&format!("add.u32 %r1, %r10, %r12; {} [%r1+128], %t, [%r11];", operation.replace("ACCESS", access)))
    };
    assert_eq!(send("st.async.weak.ACCESS.u32"), all(|t| neighbour(t, 3)));
    assert_eq!(send("red.async.relaxed.cluster.ACCESS.add.u32"), all(|t| 1000 + neighbour(t, 3)));
}

#[test]
fn bulk_copies_cross_the_cluster() {
    let route = "async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes";
    let operands = "[%r10+128], [tile], 128, [%r11];";
    assert_eq!(received(&format!("@%p0 cp.{route} {operands}")), all(|t| neighbour(t, 3)));
    assert_eq!(received(&format!("@%p0 cp.reduce.{route}.add.u32 {operands}")), all(|t| 1000 + neighbour(t, 3)));
    let multicast = "setp.eq.and.u32 %p2, %r14, 1, %p0; mov.b16 %h0, 15;
        @%p2 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
        [tile+128], [%memory+32], 128, [gate], %h0;";
    assert_eq!(received(multicast), all(|t| 8 + t % 32));
}

#[test]
fn a_barrier_in_another_block_can_be_signalled() {
    let signal = "@%p0 mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%r11], 128;";
    assert_eq!(received(signal), all(|_| 1000));
    let arrive = "@%p0 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r11];";
    let test = "mbarrier.test_wait.parity.shared.b64 %p1, [gate], 0; selp.b32 %out, 1, 0, %p1;";
    assert_eq!(in_clusters(arrive, test).0, all(|_| 1));
}

#[test]
fn a_bulk_reduction_adds_to_global_memory() {
    let body = "@%p0 cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%memory], [tile], 128;
        cp.async.bulk.prefetch.L2.global [%memory], 64; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;";
    let sums = bytemuck::pod_collect_to_vec::<u8, u32>(&in_clusters(body, "").1[..132]);
    assert_eq!(sums, Vec::from_iter((0..32).map(|at| 9 * at + 28 * 32).chain([32])));
}
