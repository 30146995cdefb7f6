//! Seeded mutation of good inputs, for the tests that no input crashes a parser.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{env, fs};

use fastrand::Rng;

const NUMBERS: [&str; 12] = [
    "0",
    "1",
    "-1",
    "3",
    "64",
    "255",
    "65536",
    "2147483648",
    "4294967295",
    "1099511627775",
    "9223372036854775807",
    "18446744073709551615",
];

/// How an input is changed.
#[derive(Clone, Copy)]
pub enum Mutation {
    /// By words and lines, so that most of it still parses.
    Text,
    /// By bytes, and by numbers that might be sizes.
    Binary,
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_$%".contains(byte)
}

/// A word, a mark or a line.
fn piece(random: &mut Rng, bytes: &[u8], is_line: bool) -> std::ops::Range<usize> {
    let at = random.usize(..bytes.len());
    let goes_on = |byte: &&u8| if is_line { **byte != b'\n' } else { is_word(byte) };
    let (before, after) =
        (bytes[..at].iter().rev().take_while(goes_on).count(), bytes[at..].iter().take_while(goes_on).count());
    at - before..(at + after + usize::from(is_line)).clamp(at + usize::from(before == 0), bytes.len())
}

fn mutate(random: &mut Rng, bytes: &mut Vec<u8>, mutation: Mutation) {
    let (is_line, at) = (random.u8(..3) == 0, random.usize(..bytes.len()));
    let place = piece(random, bytes, is_line);
    let number = random.choice(NUMBERS).expect("there are numbers");
    let (place, new) = match (mutation, random.u8(..16)) {
        (_, 0) => (at..at + 1, vec![random.u8(..)]),
        (Mutation::Binary, 1) => (at..bytes.len(), Vec::new()),
        (Mutation::Binary, 2..8) => (at..at + 1, vec![bytes[at] ^ 1 << random.u8(..8)]),
        (Mutation::Binary, _) => {
            // Headers lie at the two ends.
            let near = random.usize(..bytes.len().min(2048));
            let start = random.choice([at, near / 8, bytes.len() - 1 - near]).unwrap_or(at) & !3;
            let end = bytes.len().min(start + if random.bool() { 4 } else { 8 });
            (start..end, number.parse::<i128>().expect("it is a number").to_le_bytes()[..end - start].to_vec())
        }
        (Mutation::Text, 1..4) => (place, Vec::new()),
        (Mutation::Text, 4..8) if bytes[place.start].is_ascii_digit() => (place, number.into()),
        (Mutation::Text, kind) => {
            // A word that starts as the old one did is likely to be of its kind.
            let mut others = std::iter::repeat_with(|| piece(random, bytes, is_line)).take(40);
            let alike = others.find(|other| kind == 8 || bytes[other.start] == bytes[place.start] && *other != place);
            let new = bytes[alike.unwrap_or(place.clone())].to_vec();
            (if kind < 11 { place.start..place.start } else { place }, new)
        }
    };
    bytes.splice(place, new);
}

/// Has `accepts` read `rounds` mutants of the samples; `PTXSAN_FUZZ` multiplies that number. If it panics, the mutant
/// is saved. It must accept some and refuse some, or the mutants have tested little.
pub fn fuzz(samples: &[impl AsRef<[u8]>], mutation: Mutation, rounds: u64, accepts: impl Fn(&[u8]) -> bool) {
    let rounds = rounds * env::var("PTXSAN_FUZZ").map_or(1, |times| times.parse().expect("PTXSAN_FUZZ is a number"));
    let (mut accepted, mut crashes) = (0, Vec::new());
    for seed in 0..rounds {
        let mut random = Rng::with_seed(seed);
        let mut bytes = samples[seed as usize % samples.len()].as_ref().to_vec();
        for _ in 0..random.u8(1..4) {
            if !bytes.is_empty() {
                mutate(&mut random, &mut bytes, mutation);
            }
        }
        match catch_unwind(AssertUnwindSafe(|| accepts(&bytes))) {
            Ok(is_accepted) => accepted += u64::from(is_accepted),
            Err(_) if crashes.len() == 20 => break,
            Err(_) => {
                let file = tempfile::Builder::new().prefix(&format!("ptxsan-mutant-{seed}-")).tempfile();
                let (_, path) = file.and_then(|file| Ok(file.keep()?)).expect("a temporary file can be made");
                fs::write(&path, &bytes).expect("a temporary file can be written");
                crashes.push(path);
            }
        }
    }
    assert!(crashes.is_empty(), "these inputs cause a panic: {crashes:#?}");
    assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} mutants were accepted");
}
