//! Random programs get the verdict of a plain model, in which every thread has a full vector clock.

mod device;
mod program;
mod reference;

use std::collections::BTreeSet;

use program::{Program, Space};

#[test]
fn random_programs_get_the_verdict_of_a_plain_model() {
    let (mut racy, mut ordered) = (0, 0);
    for seed in 0..4000 {
        let program = Program::random(&mut fastrand::Rng::with_seed(seed));
        let (found, values) = device::run(&program);
        let expected = reference::judge(&program, &values);
        let all: BTreeSet<_> = expected.races.iter().map(|&(pair, _)| pair).collect();
        let context = || format!("seed {seed}: found {found:?}, expected {:?}\n{}", expected.races, program.ptx());
        assert!(found.is_subset(&all), "{}", context());
        // Two stores to shared memory count only if their bytes are then read.
        let must_be_found = expected.races.iter().any(|&(_, stores_to)| stores_to != Some(Space::Shared));
        assert!(!must_be_found || !found.is_empty(), "{}", context());
        racy += usize::from(must_be_found);
        ordered += usize::from(all.is_empty() && expected.has_ordered_conflict);
    }
    assert!(racy > 500 && ordered > 500, "{racy} programs have a race, and {ordered} need their synchronization");
}
