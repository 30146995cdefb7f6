//! A pool's declarations to the library, held against a model that knows each byte.

use ptxsan::{Checks, Device, DeviceChoice, Error, Kind, Options, Pool, Shape};

use crate::{FILL_INT, ptx};

const WORDS: usize = 48;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Word {
    Plain,
    Poisoned,
    Freed,
    /// In the piece that starts at this word.
    Live(usize),
}

fn kind_of(result: ptxsan::Result<()>) -> Option<Kind> {
    result.err().map(|error| if let Error::Reported(report) = error { report.kind } else { panic!("{error}") })
}

#[test]
fn kernels_and_copies_agree_with_a_model_of_the_pool() {
    for (seed, checks) in [(1, Checks::Inline), (2, Checks::Calls)] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let device = Device::open(&Options::default().device(DeviceChoice::Cpu).recover(true).checks(checks)).unwrap();
        let fill = device.load(&ptx()).unwrap().kernel(FILL_INT).unwrap();
        let (block, pool) = (device.alloc::<i32>(WORDS).unwrap(), Pool::of(&device));
        let at = |word: usize| block.address() + 4 * word as u64;
        let mut model = [Word::Plain; WORDS];
        let mut seen = std::collections::BTreeSet::new();
        for step in 0..150 {
            let start = rng.usize(..WORDS);
            let range = start..(start + rng.usize(1..10)).min(WORDS);
            let size = 4 * range.len() as u64;
            match (model[start], rng.u8(..4)) {
                (Word::Live(first), _) => {
                    pool.free(at(first)).unwrap();
                    assert_eq!(kind_of(pool.free(at(first))), Some(Kind::DoubleFree));
                    model.iter_mut().filter(|word| **word == Word::Live(first)).for_each(|word| *word = Word::Freed);
                }
                _ if model[range.clone()].iter().any(|word| matches!(word, Word::Live(_))) => {}
                (_, 0) => {
                    pool.poison(at(start), size).unwrap();
                    model[range]
                        .iter_mut()
                        .filter(|word| **word == Word::Plain)
                        .for_each(|word| *word = Word::Poisoned);
                }
                (_, 1) => pool.unpoison(at(start), size).map(|()| model[range].fill(Word::Plain)).unwrap(),
                _ => pool.alloc(at(start), size).map(|()| model[range].fill(Word::Live(start))).unwrap(),
            }

            let word = rng.usize(..WORDS);
            let expected = match model[word] {
                Word::Plain | Word::Live(_) => None,
                Word::Poisoned => Some(Kind::OutOfBounds),
                Word::Freed => Some(Kind::UseAfterFree),
            };
            let outcome = fill.launch(Shape::linear(1, 1), &[ptxsan::Arg::address(at(word)), 1.into()]).unwrap();
            let found = (outcome.reports.first().map(|report| report.kind), kind_of(device.write(at(word), &[1])));
            assert_eq!(found, (expected, expected), "step {step}, word {word} of {model:?}");
            seen.insert(expected);
        }
        assert_eq!(seen.len(), 3);
    }
}

#[test]
fn pieces_nest_and_go_with_their_parent() {
    let device = Device::open(&Options::default().device(DeviceChoice::Cpu)).unwrap();
    let (block, pool) = (device.malloc(1024).unwrap(), Pool::of(&device));
    let write = |offset, size| kind_of(device.write(block + offset, &vec![0u8; size]));
    pool.alloc(block, 512).unwrap();
    pool.poison(block, 512).unwrap();
    for offset in [0, 100] {
        pool.alloc(block + offset, 100).unwrap();
    }
    pool.free(block).unwrap();
    assert_eq!(
        [write(0, 1), write(100, 100), write(100, 101)],
        [Some(Kind::UseAfterFree), None, Some(Kind::OutOfBounds)]
    );
    pool.free(block).unwrap();
    assert_eq!([write(100, 1), write(512, 512)], [Some(Kind::UseAfterFree), None]);
    device.free(block).unwrap();
    assert_eq!(kind_of(pool.free(block)), None);
}
