//! The launches of one kernel: the one that it was fitted to, and the least changes to that.

use super::model::{self, Launch, Spoil, Verdict};
use super::tree::{Kernel, Number, Space};

pub struct Variation {
    pub name: String,
    pub launch: Launch,
    pub verdict: Verdict,
}

type Change = fn(&mut Launch);

/// Whether one of these is a fault depends on the kernel, and is the model's to say.
const CHANGES: &[(&str, Change)] = &[
    ("a guard one wider", |launch| launch[Number::Bound] += 1),
    ("one more round", |launch| launch[Number::Trips] += 1),
    ("no rounds", |launch| launch[Number::Trips] = 0),
    ("one more thread", |launch| launch.block[0] += 1),
    ("one more row of threads", |launch| launch.block[1] += 1),
    ("one more block", |launch| launch.grid[0] += 1),
    ("a start one later", |launch| launch[Number::Start] += 1),
    ("a start one earlier", |launch| launch[Number::Start] = launch[Number::Start].wrapping_sub(1)),
    ("a start at which the sign turns", |launch| launch[Number::Start] = i32::MAX as u32),
    ("a stride one longer", |launch| launch[Number::Stride] += 1),
    ("a stride that wraps", |launch| launch[Number::Stride] += 1 << 31),
    ("a bias that leaves one over", |launch| launch[Number::Bias] += 1),
    ("a bias that is one short", |launch| launch[Number::Bias] -= 1),
    ("indices in the table one higher", |launch| launch.table = launch.table.map(|entry| entry + 1)),
    ("a guard that lets nothing through", |launch| launch[Number::Bound] = 0),
];

pub fn of(kernel: &Kernel, fitted: &Launch) -> Vec<Variation> {
    let shortened = |launch: &Launch, object: usize| {
        let lengths = launch.lengths.iter().enumerate().map(|(at, length)| length - u32::from(at == object));
        launch.clone().with_lengths(kernel, lengths)
    };
    let mut launches = vec![("as fitted".to_owned(), fitted.clone())];
    for (number, object) in kernel.objects.iter().enumerate().filter(|(_, object)| object.space.is_sized_by_launch()) {
        launches.push((format!("object {number} one word short"), shortened(fitted, number)));
        if object.space == Space::Allocation {
            let spoil = [Spoil::Freed, Spoil::Misaligned, Spoil::Null][object.length as usize % 3];
            launches.push((
                format!("object {number} {spoil:?}"),
                Launch { spoiled: Some((number, spoil)), ..fitted.clone() },
            ));
        }
    }
    for (name, change) in CHANGES {
        let mut launch = fitted.clone();
        change(&mut launch);
        let refitted = model::reach(kernel, &launch).map(|reach| launch.clone().with_lengths(kernel, reach.lengths));
        launches.push(((*name).into(), launch));
        if let Some(refitted) = refitted.filter(|refitted| refitted.lengths != fitted.lengths) {
            launches.push((format!("{name}, refitted, object 0 one word short"), shortened(&refitted, 0)));
            launches.push((format!("{name}, refitted"), refitted));
        }
    }

    let mut variations: Vec<Variation> = Vec::new();
    for (name, launch) in launches {
        let Some(verdict) = model::verdict(kernel, &launch) else { continue };
        // A change that the kernel does not feel would show nothing new.
        let is_alike = |earlier: &Variation| {
            let Verdict { faults, doubtful, output } = &earlier.verdict;
            (faults, doubtful, output) == (&verdict.faults, &verdict.doubtful, &verdict.output)
        };
        if !variations.iter().any(is_alike) {
            variations.push(Variation { name, launch, verdict });
        }
    }
    variations
}
