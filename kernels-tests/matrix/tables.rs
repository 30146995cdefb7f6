//! The verdicts, as the tables of docs/detection.md.

use std::collections::{BTreeMap, BTreeSet};

use ptxsan_test_toolkit::{Build, Table};

use crate::cases::{Access, Fault, Kernel, Route, Space};

/// What a tool made of one case.
#[derive(Clone, Copy)]
pub struct Verdict {
    pub space: Space,
    pub fault: Fault,
    pub kernel: Kernel,
    pub build: Build,
    pub is_found: bool,
}

fn share<'a>(verdicts: impl Iterator<Item = &'a Verdict>) -> String {
    match verdicts.fold((0, 0), |(found, all), verdict| (found + usize::from(verdict.is_found), all + 1)) {
        (_, 0) => String::new(),
        (found, all) if found == all => format!("all {all}"),
        (found, all) => format!("**{found} of {all}**"),
    }
}

/// A line for each of `rows`, and a column for each fault.
fn by_fault<T: Copy + PartialEq>(
    name: &'static str,
    verdicts: &[Verdict],
    rows: &[T],
    label: fn(T) -> &'static str,
    row_of: fn(&Verdict) -> T,
) -> Table {
    let head: Vec<_> = [name].into_iter().chain(Fault::ALL.iter().map(|fault| fault.label())).collect();
    let mut table = Table::new(name, &head);
    for &row in rows.iter().filter(|&&row| verdicts.iter().any(|verdict| row_of(verdict) == row)) {
        let cell = |&fault| share(verdicts.iter().filter(|verdict| row_of(verdict) == row && verdict.fault == fault));
        table.lines.push([label(row).into()].into_iter().chain(Fault::ALL.iter().map(cell)).collect());
    }
    table
}

fn list<T>(items: impl IntoIterator<Item = T>, all: usize, label: impl Fn(T) -> &'static str) -> String {
    let labels: Vec<_> = items.into_iter().map(label).collect();
    if labels.len() == all { "any".into() } else { labels.join(", ") }
}

/// Every miss. A line stands for all combinations of what it lists.
fn misses(verdicts: &[Verdict]) -> Table {
    fn gather<K: Ord, V: Ord>(pairs: impl Iterator<Item = (K, V)>) -> impl Iterator<Item = (K, BTreeSet<V>)> {
        let mut sets = BTreeMap::<K, BTreeSet<V>>::new();
        pairs.for_each(|(key, value)| sets.entry(key).or_default().extend([value]));
        sets.into_iter()
    }
    let missed = verdicts.iter().filter(|verdict| !verdict.is_found);
    let sets = gather(missed.map(|case| ((case.space, case.fault, case.kernel.route, case.build), case.kernel.access)));
    let sets = gather(sets.map(|((space, fault, route, build), accesses)| ((space, fault, route, accesses), build)));
    let sets = gather(sets.map(|((space, fault, route, accesses), builds)| ((space, fault, accesses, builds), route)));
    let sets =
        gather(sets.map(|((space, fault, accesses, builds), routes)| ((space, routes, builds, accesses), fault)));

    let mut table = Table::new("misses", &["space", "fault", "route", "build", "access"]);
    for ((space, routes, builds, accesses), faults) in sets {
        table.lines.push(vec![
            space.label().into(),
            list(faults, 0, Fault::label),
            list(routes, Route::ALL.len(), Route::label),
            list(builds, Build::ALL.len(), |build| if build == Build::LineInfo { "optimized" } else { "`-G`" }),
            list(accesses, space.kernels().len() / Route::ALL.len(), Access::label),
        ]);
    }
    table
}

pub fn ours(verdicts: &[Verdict]) -> [Table; 4] {
    [
        by_fault("space", verdicts, Space::ALL, Space::label, |verdict| verdict.space),
        by_fault("access", verdicts, Access::ALL, Access::label, |verdict| verdict.kernel.access),
        by_fault("route", verdicts, Route::ALL, Route::label, |verdict| verdict.kernel.route),
        misses(verdicts),
    ]
}

/// Both tools, on the cases that compute-sanitizer ran.
pub fn side_by_side(ours: &[Verdict], theirs: &[Verdict]) -> Table {
    let mut table = Table::new("side by side", &["space", "fault", "ptxsan", "compute-sanitizer"]);
    for key in theirs.iter().map(|verdict| (verdict.space, verdict.fault, verdict.build)).collect::<BTreeSet<_>>() {
        let cell =
            |verdicts: &[Verdict]| share(verdicts.iter().filter(|case| (case.space, case.fault, case.build) == key));
        table.lines.push(vec![key.0.label().into(), key.1.label().into(), cell(ours), cell(theirs)]);
    }
    table
}
