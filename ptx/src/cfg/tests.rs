use super::*;

fn cfg(code: &str) -> Cfg {
    let text = format!(".version 8.0\n.target sm_80\n.entry k() {{ .reg .pred %p; .reg .b32 %r; {code} }}");
    Cfg::new(crate::parse(&text).unwrap().functions().next().unwrap().body.as_ref().unwrap())
}

fn successors(cfg: &Cfg) -> Vec<&[BlockId]> {
    cfg.blocks.iter().map(|block| &block.successors[..]).collect()
}

#[test]
fn blocks_end_at_terminators_and_start_at_labels_that_are_branched_to() {
    let cfg = cfg("@%p bra over; only_debug: @%p trap; trap; over: @%p ret; mov.u32 %r, 0;");
    let statements: Vec<_> = cfg.blocks.iter().map(|block| block.statements.clone()).collect();
    assert_eq!(statements, [0..0, 0..1, 1..4, 4..4, 4..6, 6..7]);
    assert_eq!(successors(&cfg), [&[1][..], &[4, 2], &[], &[4], &[5], &[]]);
    assert_eq!([2, 5].map(|block| cfg.blocks[block].falls_through), [false, true]);
    assert_eq!([0, 3, 4, 6].map(|statement| cfg.block_of(statement)), [1, 2, 4, 5]);
    assert_eq!([0, 1].map(|label| cfg.block_at(Label(label))), [None, Some(4)]);
    assert_eq!((cfg.reverse_postorder(), &cfg.blocks[4].predecessors[..]), (&[0, 1, 2, 4, 5][..], &[1][..]));
}

#[test]
fn an_indexed_branch_has_each_target_in_the_order_of_its_table() {
    let cfg = cfg("table: .branchtargets b, a, b; brx.idx %r, table; a: mov.u32 %r, 0; b: ret;");
    assert_eq!(successors(&cfg)[1], [4, 3, 4]);
}

#[test]
fn only_natural_loops_have_a_depth() {
    let depths = |cfg: Cfg| (0..cfg.blocks.len()).map(|block| cfg.loop_depth(block)).collect::<Vec<_>>();
    assert_eq!(depths(cfg("outer: inner: @%p bra inner; @%p bra outer; @%p bra outer;")), [0, 0, 1, 2, 1, 1, 0]);
    assert_eq!(depths(cfg("@%p bra b; a: mov.u32 %r, 0; b: @%p bra a;")), [0; 6]);
}

#[test]
fn dominators_and_frontiers_of_random_graphs_meet_their_definitions() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let block = |label| match random.u8(..8) {
            0 => format!("l{label}: ret;"),
            1 => format!("l{label}: bra l{};", random.u8(..7)),
            _ => format!("l{label}: @%p bra l{};", random.u8(..7)),
        };
        let code: String = (0..7).map(block).collect();
        let cfg = cfg(&code);
        let all = || 0..cfg.blocks.len();
        let reached_without = |removed: BlockId| {
            let (mut seen, mut work) = (vec![false; cfg.blocks.len()], vec![0]);
            while let Some(block) = work.pop() {
                if block != removed && !std::mem::replace(&mut seen[block], true) {
                    work.extend(&cfg.blocks[block].successors);
                }
            }
            seen
        };
        let is_reachable = reached_without(usize::MAX);
        for above in all() {
            let avoids = reached_without(above);
            let dominates = |below: BlockId| is_reachable[below] && !avoids[below];
            for below in all() {
                assert_eq!(cfg.dominates(above, below), dominates(below), "{code}");
                let is_entered = all().any(|from| dominates(from) && cfg.blocks[from].successors.contains(&below));
                let is_strict = above != below && dominates(below);
                assert_eq!(cfg.dominance_frontier(above).contains(&below), is_entered && !is_strict, "{code}");
                let between = all().filter(|&other| dominates(other) && cfg.dominates(other, below)).count();
                assert_eq!(cfg.immediately_dominated(above).contains(&below), between == 2, "{code}");
            }
        }
    }
}
