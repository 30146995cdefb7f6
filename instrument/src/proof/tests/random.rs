//! Random integer code, with the constants at which things wrap.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;

use ptxsan_ptx::cfg::Cfg;

use super::brute_force::Words;
use super::{Case, POINTER_SPACING, pointer};
use crate::analysis::symbols::Objects;
use crate::analysis::values::Field;
use crate::proof::slice::Slicer;
use crate::proof::{Anchor, Prover, Shape};

const EDGES: [i64; 16] = [
    -1,
    -4,
    31,
    32,
    255,
    256,
    0x7fff_fffe,
    0x7fff_ffff,
    -0x8000_0000,
    0x4000_0000,
    0xffff_fffc,
    1 << 32,
    i64::MAX,
    0x5555_5556,
    0xcccc_cccd,
    0x5555_5555_5555_5556,
];
const REGISTERS: u8 = 4;

struct Generator {
    random: Rng,
    text: String,
    labels: u32,
    /// 32 or 64.
    bits: u8,
}

impl Generator {
    fn pick(&mut self, words: &'static str) -> &'static str {
        self.random.choice(words.split(' ').collect::<Vec<_>>()).unwrap()
    }

    fn number(&mut self) -> i64 {
        if self.random.u8(..6) == 0 { self.random.choice(EDGES).unwrap() } else { self.random.i64(-2..13) }
    }

    fn register(&mut self) -> String {
        format!("%x{}", self.random.u8(..REGISTERS))
    }

    fn operand(&mut self) -> String {
        match self.random.u8(..6) {
            0..3 => self.number().to_string(),
            3 => "%n".into(),
            _ => self.register(),
        }
    }

    fn guard(&mut self) -> &'static str {
        ["@%p0", "@!%p0", "@%p1", "@!%p1"].get(self.random.usize(..12)).unwrap_or(&"")
    }

    fn compare(&mut self, a: &str) -> String {
        let (how, sign, b, p) =
            (self.pick("lt lt le gt ge eq ne"), self.pick("s u"), self.operand(), self.random.u8(..2));
        writeln!(self.text, "setp.{how}.{sign}{} %p{p}, {a}, {b};", self.bits).unwrap();
        if self.random.u8(..5) == 0 {
            let how = self.pick("and or xor");
            writeln!(self.text, "{how}.pred %p{p}, %p0, %p1;").unwrap();
        }
        format!("@{}%p{p}", ["", "", "!"][self.random.usize(..3)])
    }

    fn label(&mut self) -> String {
        self.labels += 1;
        format!("L{}", self.labels)
    }

    fn arithmetic(&mut self) {
        let (to, a, b, c) = (self.register(), self.register(), self.operand(), self.operand());
        let (guard, sign, bits, small) = (self.guard(), self.pick("s u"), self.bits, self.random.u8(1..7));
        let narrow = self.pick("s8 u8 s16 u16");
        let line = match self.pick(
            "add add sub mul.lo mul.hi div rem min max and and or xor shl shr by mad selp neg not abs cvt bfe bfi ld",
        ) {
            name @ ("and" | "or" | "xor") => format!("{name}.b{bits} {to}, {a}, {b}"),
            "shl" => format!("shl.b{bits} {to}, {a}, {}", self.pick("1 2 3 5 31 32 63 70")),
            "shr" => format!("shr.{sign}{bits} {to}, {a}, {}", self.pick("1 2 3 5 31 32 63 70")),
            "by" => format!(
                "cvt.u32.u{bits} %r, {}; {}{bits} {to}, {a}, %r",
                self.register(),
                self.pick("shl.b shr.s shr.u")
            ),
            "mad" => format!("mad.lo.s{bits} {to}, {a}, {b}, {c}"),
            "selp" => format!("selp.b{bits} {to}, {a}, {b}, %p0"),
            "not" => format!("not.b{bits} {to}, {a}"),
            name @ ("neg" | "abs") => format!("{name}.s{bits} {to}, {a}"),
            "cvt" if self.random.bool() => format!("cvt.{narrow}.u{bits} {to}, {a}"),
            "cvt" => format!("cvt.{sign}{bits}.{narrow} {to}, {a}"),
            "bfe" => format!("bfe.{sign}{bits} {to}, {a}, {}, {small}", self.random.u8(..4)),
            "bfi" => format!("bfi.b{bits} {to}, {a}, {b}, {}, {small}", self.random.u8(..4)),
            "ld" => format!("ld.global.{} {to}, [%base]", self.pick("u8 s8 u32")),
            name => format!("{name}.{sign}{bits} {to}, {a}, {b}"),
        };
        writeln!(self.text, "{guard} {line};").unwrap();
    }

    fn access(&mut self) {
        let (index, sign, scale) = (self.register(), self.pick("s u"), self.pick("4 4 4 4 8 -4 2"));
        let how = if self.bits == 32 { "wide" } else { "lo" };
        let (guard, offset) = (self.guard(), 4 * self.random.i8(-2..3));
        writeln!(
            self.text,
            "mad.{how}.{sign}{} %a, {index}, {scale}, %base; {guard} st.global.u32 [%a+{offset}], 0;",
            self.bits
        )
        .unwrap();
    }

    fn step(&mut self, counter: &str) {
        let (how, by) = match self.random.u8(..10) {
            0 => ("shr.u", "1"),
            1 => ("shl.b", "1"),
            2 => ("add.s", "%n"),
            _ => ("add.s", self.pick("1 1 1 2 4 7 -1 -1 -4 1073741824")),
        };
        writeln!(self.text, "{how}{} {counter}, {counter}, {by};", self.bits).unwrap();
    }

    fn statements(&mut self, depth: u8) {
        for _ in 0..self.random.u8(1..4) {
            let (first, second, register) = (self.label(), self.label(), self.register());
            match self.random.u8(..if depth == 0 { 8 } else { 14 }) {
                0..3 => self.arithmetic(),
                3 => drop(self.compare(&register)),
                4 => self.step(&register),
                5..8 => self.access(),
                8 => {
                    let (guard, target) = (self.compare(&register), self.pick("ret bra"));
                    writeln!(self.text, "{guard} {target} {};", if target == "bra" { "AFTER" } else { "" }).unwrap();
                }
                9 | 10 => {
                    let guard = self.compare(&register);
                    writeln!(self.text, "{guard} bra {first};").unwrap();
                    self.statements(depth - 1);
                    writeln!(self.text, "bra {second}; {first}:").unwrap();
                    if self.random.bool() {
                        self.statements(depth - 1);
                    }
                    writeln!(self.text, "{second}:").unwrap();
                }
                kind => {
                    if self.random.bool() {
                        let start = self.operand();
                        writeln!(self.text, "mov.b{} {register}, {start};", self.bits).unwrap();
                    }
                    // Now and then a loop has a second way in.
                    let (inside, jumps_in) = (self.label(), self.random.u8(..20) == 0);
                    writeln!(
                        self.text,
                        "{}{first}:",
                        if jumps_in { format!("@%p1 bra {inside};") } else { String::new() }
                    )
                    .unwrap();
                    if kind == 11 {
                        let guard = self.compare(&register);
                        writeln!(self.text, "{guard} bra {second};").unwrap();
                    }
                    self.statements(depth - 1);
                    writeln!(self.text, "{inside}:").unwrap();
                    self.access();
                    self.step(&register);
                    let guard = if kind == 11 { String::new() } else { self.compare(&register) };
                    writeln!(self.text, "{guard} bra {first}; {second}:").unwrap();
                }
            }
        }
    }

    fn kernel(&mut self) -> String {
        self.statements(2);
        self.access();
        self.text += "AFTER:\n";
        self.access();
        let bits = self.bits;
        format!(
            ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 base, .param .u64 n) {{
            .reg .b{bits} %x<{REGISTERS}>, %n; .reg .b32 %r; .reg .b64 %base, %a; .reg .pred %p<2>;
            ld.param.u64 %base, [base]; ld.param.u{bits} %n, [n];
            mov.u32 %r, %tid.x; cvt.u{bits}.u32 %x0, %r; mov.u32 %r, %ctaid.x; cvt.u{bits}.u32 %x1, %r;
            mad.lo.s{bits} %x2, %x1, 5, %x0; mov.b{bits} %x3, 8;
            setp.lt.s{bits} %p0, %x2, %n; setp.ne.s{bits} %p1, %x0, 0;\n{}ret; }}",
            self.text
        )
    }
}

#[test]
fn no_proof_holds_in_less_than_brute_force_reaches() {
    let kernels = std::env::var("PTXSAN_TEST_KERNELS").map_or(300, |count| count.parse().unwrap());
    let (mut accesses, mut exact) = (0, 0);
    for seed in 0..kernels {
        let bits = if seed % 4 == 0 { 64 } else { 32 };
        let mut generator = Generator { random: Rng::with_seed(seed), text: String::new(), labels: 0, bits };
        let (text, n) = (generator.kernel(), generator.number() as u64);
        let module = ptxsan_ptx::parse(&text).unwrap();
        let shape =
            Shape { grid: [generator.random.u32(1..3), 1, 1], block: [generator.random.u32(1..7), 1, 1], shared: 0 };
        let case = Case::run(&module, "k", shape, vec![vec![pointer(1)], vec![n]]);
        let (body, objects) = (case.kernel.body.as_ref().unwrap(), Objects::default());
        let cfg = Cfg::new(body);
        let slicer = Slicer::new(case.kernel, body, &cfg, [&objects; 2]);
        for (&statement, reach) in &case.reached {
            let obligation = case.obligation(statement, Anchor::Parameter(Field { param: 0, offset: 0 }));
            let Some((proof, _)) = slicer.slice(&[obligation], &[true]) else { continue };
            let params = crate::Param { ty: "u64".into(), offset: 0, size: 8 };
            assert!(proof.is_consistent(&[params.clone(), params]), "{text}");
            let mut prover = Prover::new(&proof);
            let mut proves = |range| case.proves(&mut prover, &proof, 0, &BTreeMap::from([(pointer(1), range)]));
            let (low, high) = (POINTER_SPACING / 2, POINTER_SPACING * 2);
            let line = body.statements[statement].instruction().unwrap().line.0;
            let context = format!("seed {seed}, line {line}, n = {n}, {shape:?}, {reach:x?}\n{text}");
            if reach.is_misaligned || reach.start < low || reach.end > high {
                assert!(!proves(low..high), "{context}");
            } else {
                assert!(!proves(reach.start + 1..high) && !proves(low..reach.end - 1), "{context}");
                accesses += 1;
                exact += u32::from(proves(reach.start..reach.end));
            }
        }
    }
    println!("{exact} of {accesses}");
    assert!(2 * exact > accesses, "only {exact} of {accesses} accesses are proved in just the bytes that they reach");
}

#[test]
fn a_witness_shows_only_accesses_that_brute_force_makes() {
    let (mut made, mut shown) = (0, 0);
    for seed in 0..300 {
        let bits = if seed % 4 == 0 { 64 } else { 32 };
        let mut generator = Generator { random: Rng::with_seed(seed), text: String::new(), labels: 0, bits };
        let (text, n) = (generator.kernel(), generator.number() as u64);
        let (module, shape) = (ptxsan_ptx::parse(&text).unwrap(), Shape { grid: [1; 3], block: [2, 1, 1], shared: 0 });
        let case = Case::run(&module, "k", shape, vec![vec![pointer(1)], vec![n]]);
        let (body, objects) = (case.kernel.body.as_ref().unwrap(), Objects::default());
        let cfg = Cfg::new(body);
        let slicer = Slicer::new(case.kernel, body, &cfg, [&objects; 2]);
        let is_access = |&at: &usize| body.statements[at].instruction().and_then(|it| Words::of(it).width()).is_some();
        for statement in (0..body.statements.len()).filter(is_access) {
            let obligation = case.obligation(statement, Anchor::Parameter(Field { param: 0, offset: 0 }));
            let Some((proof, _)) = slicer.slice(&[obligation], &[true]) else { continue };
            let read = |param: usize, _, bytes: &mut [u8]| {
                bytes.copy_from_slice(&case.arguments[param][0].to_le_bytes()[..bytes.len()]);
            };
            let touch = crate::Touch { param: 0, field: 0, access: 0, call_path: 0, size: 1 };
            let (address, reach) =
                (crate::Witness::new(&proof, shape, read).address(&proof, touch), case.reached.get(&statement));
            let is_reached = |address| reach.is_some_and(|reach| (reach.start..=reach.end).contains(&address));
            assert!(
                address.is_none_or(is_reached),
                "seed {seed}, statement {statement}: {address:x?}, {reach:x?}\n{text}"
            );
            (made, shown) = (made + u32::from(reach.is_some()), shown + u32::from(address.is_some()));
        }
    }
    assert!(2 * shown > made, "only {shown} of {made} accesses are shown");
}
