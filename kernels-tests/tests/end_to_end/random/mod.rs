//! Random kernels whose verdicts and results a model knows. No merging, hoisting or proving of checks may change either.
//!
//! `PTXSAN_TEST_SEEDS=100..200` runs those seeds in place of the usual ones.

mod carried;
mod cuda;
mod device;
mod generate;
mod model;
mod ptx;
mod tree;
mod variations;

use std::collections::BTreeSet;
use std::ops::Range;
use std::{env, fs};

use fastrand::Rng;
use ptxsan::{Checks, DeviceChoice, Options};
use ptxsan_test_toolkit::{Build, assemble, prebuilt, target_folder};

use self::device::{Loaded, Ran};
use self::model::Verdict;
use self::tree::{Kernel, Space};
use self::variations::Variation;
use crate::rig::test_device;

fn seeds() -> Range<u64> {
    let Ok(range) = env::var("PTXSAN_TEST_SEEDS") else { return 0..2 };
    let parse = |(start, end): (&str, &str)| Some(start.parse().ok()?..end.parse().ok()?);
    range.split_once("..").and_then(parse).expect("PTXSAN_TEST_SEEDS is a range, such as 100..200")
}

/// The kernels of one seed, with their launches: one for each space, and as many again that a proof can follow.
fn cases(seed: u64) -> Vec<(Kernel, Vec<Variation>)> {
    use Space::*;
    let any =
        [Allocation, Allocation, Variable, Constant, Shared, DynamicShared, Local, Heap].map(|space| (space, false));
    let plain = [Allocation, Allocation, Allocation, Allocation, Shared, DynamicShared, Variable, Local]
        .map(|space| (space, true));
    let mut random = Rng::with_seed(seed);
    let case = |(number, (space, is_plain))| {
        let (kernel, fitted) =
            generate::fitted_kernel(&mut random, &format!("seed{seed}_kernel{number}"), space, is_plain);
        let variations = variations::of(&kernel, &fitted);
        (kernel, variations)
    };
    any.into_iter().chain(plain).enumerate().map(case).collect()
}

fn options(checks: Checks, recover: bool) -> Options {
    Options::default().device(test_device()).checks(checks).recover(recover)
}

/// In abort mode, with the entries that `ptxsan run` has to choose from.
fn specialized(ptx: &str) -> Loaded {
    let specializing = ptxsan_instrument::Options { specializes: true, ..Default::default() };
    Loaded::new(&options(Checks::Inline, false), &ptxsan_instrument::instrument(ptx, &specializing).unwrap().ptx)
}

fn is_correct(verdict: &Verdict) -> bool {
    verdict.faults.is_empty() && verdict.doubtful.is_empty()
}

/// One way of writing kernels.
struct Language {
    write: fn(&[&Kernel]) -> String,
    compile: fn(String) -> String,
    /// Whether a checked launch in recover mode did what the model says.
    agrees: fn(&Kernel, &Verdict, &Ran) -> bool,
}

impl Language {
    fn check(&self) {
        let (mut faulty, mut correct, mut entries) = (0, 0, BTreeSet::new());
        for cases in seeds().map(cases) {
            let ptx = (self.compile)((self.write)(&cases.iter().map(|(kernel, _)| kernel).collect::<Vec<_>>()));
            let modes = [(Checks::None, false), (Checks::Inline, false), (Checks::Inline, true), (Checks::Calls, true)];
            let [unchecked, aborting, inline, calls] =
                modes.map(|(checks, recover)| Loaded::new(&options(checks, recover), &ptx));
            let specialized = specialized(&ptx);
            if correct == 0 {
                [&inline, &specialized].into_iter().for_each(|loaded| assemble(loaded.module.ptx().unwrap()));
            }
            for (kernel, variations) in &cases {
                // The correct launch comes again after the faulty ones, in case anything is remembered.
                for variation @ Variation { launch, verdict, .. } in variations.iter().chain(&variations[..1]) {
                    let [by_inline, by_calls] = [&inline, &calls].map(|loaded| loaded.run(kernel, launch));
                    let expect = |holds, what, ran| self.expect(holds, what, kernel, variation, ran);
                    expect((self.agrees)(kernel, verdict, &by_calls), "calls agrees with the model", &by_calls);
                    expect((self.agrees)(kernel, verdict, &by_inline), "inline agrees with the model", &by_inline);
                    let found = by_inline.faults();
                    let finds_all = by_calls.faults().iter().all(|(line, hits)| found.get(line) >= Some(hits));
                    expect(finds_all, "inline finds all that calls finds", &by_calls);
                    entries.insert(by_inline.outcome.entry.as_ref().unwrap().replace(&kernel.name, ""));
                    if !is_correct(verdict) {
                        faulty += 1;
                        continue;
                    }
                    correct += 1;
                    let others = [&unchecked, &aborting, &specialized].map(|loaded| loaded.run(kernel, launch));
                    entries.insert(others[2].outcome.entry.as_ref().unwrap().replace(&kernel.name, ""));
                    for ran in [&by_inline, &by_calls].into_iter().chain(&others) {
                        let passes = ran.outcome.is_clean() && ran.output.as_ref() == Some(&verdict.output);
                        self.expect(passes, "a correct launch passes", kernel, variation, ran);
                    }
                }
            }
        }
        println!("{correct} correct launches and {faulty} faulty ones, of the entries {entries:?}");
        assert!(faulty > correct / 4 && correct > faulty / 4, "the generator should make both kinds");
        assert!(["", "$direct", "$proved"].iter().all(|entry| entries.contains(*entry)), "each entry should have run");
        assert!(entries.iter().any(|entry| entry.ends_with("$specialized")), "a specialized entry should have run");
    }

    fn expect(&self, holds: bool, what: &str, kernel: &Kernel, variation: &Variation, ran: &Ran) {
        let Variation { name, launch, verdict } = variation;
        assert!(
            holds,
            "not true: {what}\n{}\n{name}: {launch:?}\nfaults {:?}, doubtful {:?}\n{:?} found {:?}\n{}\nthe output is {}",
            (self.write)(&[kernel]),
            verdict.faults,
            verdict.doubtful,
            ran.outcome.entry,
            ran.faults(),
            ran.outcome.reports.iter().take(2).map(ToString::to_string).collect::<String>(),
            if ran.output.as_ref() == Some(&verdict.output) { "the model's" } else { "not the model's" },
        );
    }
}

/// Every line, every count and every value is the model's.
const PTX: Language = Language {
    write: ptx::module,
    compile: |text| text,
    agrees: |_, verdict, ran| {
        let is_known = |(line, _): &(u32, u64)| !verdict.doubtful.contains(line);
        let is_same = ran.faults().into_iter().filter(is_known).eq(verdict.faults.clone().into_iter().filter(is_known));
        is_same && (!verdict.doubtful.is_empty() || ran.output.as_ref() == Some(&verdict.output))
    },
};

/// nvcc merges and moves accesses, so the model knows only whether there is a fault.
const CUDA: Language = Language {
    write: cuda::module,
    compile: |text| {
        let source = target_folder().join("random.cu");
        fs::write(&source, text).unwrap();
        Build::LineInfo.compile(&source)
    },
    agrees: |kernel, verdict, ran| {
        // It pads a frame, or keeps a small array in registers.
        let may_hide = kernel.objects.iter().any(|object| object.space == Space::Local);
        verdict.faults.is_empty() || may_hide || !ran.outcome.is_clean()
    },
};

#[test]
fn written_in_ptx() {
    PTX.check();
}

/// The GPU bundle has no nvcc.
#[test]
fn compiled_by_nvcc() {
    if prebuilt().is_none() {
        CUDA.check();
    }
}

/// A trap ruins only its own context on the CPU device, and the whole process on a GPU.
#[test]
fn aborting_at_a_fault() {
    if test_device() != DeviceChoice::Cpu {
        return;
    }
    for (turn, (kernel, variations)) in seeds().flat_map(cases).enumerate() {
        if let Some(variation) = certain_fault(&variations, turn) {
            let text = ptx::module(&[&kernel]);
            expect_abort(&kernel, variation, &Loaded::new(&options(Checks::Inline, false), &text));
            expect_abort(&kernel, variation, &specialized(&text));
        }
    }
}

/// One of the launches that must be reported, and another at each `turn`.
fn certain_fault(variations: &[Variation], turn: usize) -> Option<&Variation> {
    let is_certain = |it: &&Variation| !it.verdict.faults.is_empty() && it.verdict.doubtful.is_empty();
    variations.iter().filter(is_certain).cycle().nth(turn)
}

fn expect_abort(kernel: &Kernel, variation: &Variation, loaded: &Loaded) {
    let ran = loaded.run(kernel, &variation.launch);
    let is_one_of_them =
        matches!(Vec::from_iter(ran.faults())[..], [(line, _)] if variation.verdict.faults.contains_key(&line));
    PTX.expect(ran.outcome.aborted && is_one_of_them, "one fault ends the launch", kernel, variation, &ran);
}

/// With a `setmaxnreg`, a kernel's checks make no call. A GPU takes that instruction only from whole warpgroups.
#[test]
fn checked_with_no_call() {
    if test_device() != DeviceChoice::Cpu {
        return;
    }
    // Seed 2 overflows a piece of a pool through a pointer that lies before it.
    for (turn, (kernel, variations)) in seeds().chain([2]).flat_map(cases).enumerate() {
        let mut text = ptx::module(&[&kernel]).replace("7.0\n.target sm_75", "8.0\n.target sm_90a");
        let entry = text.find(".entry").unwrap();
        text.insert_str(entry + text[entry..].find('{').unwrap() + 1, "setmaxnreg.dec.sync.aligned.u32 64;");
        let loaded = Loaded::new(&options(Checks::Inline, true), &text);
        for variation @ Variation { launch, verdict, .. } in &variations {
            let ran = loaded.run(&kernel, launch);
            // A thread keeps only so many faults until it exits.
            let is_known = |line| verdict.faults.contains_key(line) || verdict.doubtful.contains(line);
            let agrees = match is_correct(verdict) {
                true => ran.outcome.is_clean() && ran.output.as_ref() == Some(&verdict.output),
                false => ran.faults().keys().all(is_known) && (verdict.faults.is_empty() || !ran.outcome.is_clean()),
            };
            PTX.expect(agrees, "the reports are among the model's", &kernel, variation, &ran);
        }

        // In abort mode the accesses of a batch are screened together.
        for aborting in [Loaded::new(&options(Checks::Inline, false), &text), specialized(&text)] {
            for variation in variations.iter().filter(|it| is_correct(&it.verdict)) {
                let ran = aborting.run(&kernel, &variation.launch);
                let passes = ran.outcome.is_clean() && ran.output.as_ref() == Some(&variation.verdict.output);
                PTX.expect(passes, "a correct launch passes", &kernel, variation, &ran);
            }
            if let Some(variation) = certain_fault(&variations, turn) {
                expect_abort(&kernel, variation, &aborting);
            }
        }
    }
}
