//! Random runs of accesses through pointers that a loop carries, chooses or loads, with no object fitted to them.

use std::collections::BTreeMap;
use std::fmt::Write;

use fastrand::Rng;
use ptxsan::{Device, Kind, Shape};

use crate::mode::Mode;
use crate::rig::options;

cases!([inline_recover, calls_recover]: carried_pointers);

const THREADS: i64 = 40;
const ROUNDS: i64 = 3;
/// The words in the two inputs, the two shared arrays and the output of atomics. No index strays past a redzone.
const LENGTHS: [i64; 5] = [96, 60, 100, 64, 90];
const COUNTER: usize = 4;

fn word(object: usize, index: i64) -> u32 {
    (1000 * object as i64 + index + 1) as u32
}

/// A kernel's text, and what it does.
struct Kernel {
    body: String,
    line: u32,
    faults: BTreeMap<u32, u64>,
    sums: Vec<u32>,
    counter: Vec<u32>,
}

impl Kernel {
    /// Adds a few accesses through one pointer.
    fn add_run(&mut self, random: &mut Rng) {
        // How the pointer is found, and the object that it then stands for, by thread and round.
        let (space, pointer, object): (_, _, fn(i64, i64) -> usize) = match random.u8(..8) {
            0 => (".global", "cvta.to.global.u64 %p, %first;", |_, _| 0),
            1 => ("", "add.s64 %p, %second, 0;", |_, _| 1),
            2 => ("", "and.b32 %x, %round, 1; mad.wide.u32 %p, %x, 8, %table; ld.u64 %p, [%p];", |_, round| {
                round as usize % 2
            }),
            3 => ("", "selp.b64 %p, %second, %first, %odd;", |thread, _| thread as usize % 2),
            4 => ("", "mov.b64 %p, %previous;", |_, round| (round as usize + 1) % 2),
            5 => (".shared", "mov.u64 %p, left;", |_, _| 2),
            6 => ("", "cvta.shared.u64 %p, right;", |_, _| 3),
            _ => ("", "mov.b64 %p, %counter;", |_, _| COUNTER),
        };
        let (by_thread, by_round) = (random.i64(0..=1), random.i64(0..=6));
        let start = if random.u8(..3) == 0 { random.i64(-10..70) } else { random.i64(4..8) };
        writeln!(self.body, "{pointer} mul.lo.s32 %x, %round, {by_round}; mad.lo.s32 %x, %thread, {by_thread}, %x;")
            .unwrap();
        writeln!(self.body, "add.s32 %x, %x, {start}; mad.wide.s32 %p, %x, 4, %p;").unwrap();

        let mut moved = 0;
        for _ in 0..random.u8(1..5) {
            let (step, offset) = (random.i64(0..2), random.i64(-4..4));
            let (guard, runs): (_, fn(i64) -> bool) = match random.u8(..4) {
                0 => ("@%odd", |thread| thread % 2 == 1),
                1 => ("@!%odd", |thread| thread % 2 == 0),
                _ => ("", |_| true),
            };
            (moved, self.line) = (moved + step, self.line + 1);
            let address = format!("[%p+{}]", 4 * offset);
            writeln!(self.body, ".loc 1 {} 1\nadd.s64 %p, %p, {};", self.line, 4 * step).unwrap();
            match object(0, 0) {
                COUNTER => writeln!(self.body, "{guard} red.add.u32 {address}, 1;"),
                _ => writeln!(self.body, "{guard} ld{space}.u32 %x, {address}; {guard} add.u32 %sum, %sum, %x;"),
            }
            .unwrap();
            for (thread, round) in
                (0..THREADS).filter(|&thread| runs(thread)).flat_map(|t| (0..ROUNDS).map(move |r| (t, r)))
            {
                let (object, index) =
                    (object(thread, round), start + by_thread * thread + by_round * round + moved + offset);
                if !(0..LENGTHS[object]).contains(&index) {
                    *self.faults.entry(self.line).or_default() += 1;
                } else if object == COUNTER {
                    self.counter[index as usize] += 1;
                } else {
                    self.sums[thread as usize] += word(object, index);
                }
            }
        }
        self.body += random.choice(["", "", "bar.sync 0;\n"]).unwrap();
    }

    fn new(random: &mut Rng) -> Self {
        let (sums, counter) = (vec![0; THREADS as usize], vec![0; LENGTHS[COUNTER] as usize]);
        let mut kernel = Self { body: String::new(), line: 1, faults: BTreeMap::new(), sums, counter };
        (0..6).for_each(|_| kernel.add_run(random));
        kernel
    }

    /// With `is_crowded`, the parameter block has no room for bounds, so the kernel looks them up.
    fn ptx(&self, is_crowded: bool) -> String {
        let fill = |name: &str, object: usize| {
            format!(
                "mov.u32 %x, %thread;
                fill_{name}: mov.u64 %p, {name}; mad.wide.u32 %p, %x, 4, %p; add.u32 %sum, %x, {}; st.shared.u32 [%p], %sum;
                add.u32 %x, %x, {THREADS}; setp.lt.u32 %more, %x, {}; @%more bra fill_{name};",
                word(object, 0),
                LENGTHS[object]
            )
        };
        format!(
            ".version 7.0\n.target sm_75\n.address_size 64\n.file 1 \"random.cu\"
            .entry k(.param .u64 first, .param .u64 second, .param .u64 table, .param .u64 counter, .param .u64 sums,
                     .param .b8 padding[{padding}]) {{
              .reg .b64 %first, %second, %table, %counter, %p, %latest, %previous;
              .reg .b32 %thread, %round, %sum, %x; .reg .pred %odd, %more;
              .shared .align 4 .u32 left[{left}], right[{right}];
              ld.param.u64 %first, [first]; ld.param.u64 %second, [second];
              ld.param.u64 %table, [table]; ld.param.u64 %counter, [counter];
              mov.u32 %thread, %tid.x; and.b32 %x, %thread, 1; setp.eq.u32 %odd, %x, 1;
              {fill_left} {fill_right} bar.sync 0;
              mov.u32 %round, -1; mov.u32 %sum, 0; mov.b64 %latest, 0;
            again:
              mov.b64 %previous, %latest;
              and.b32 %x, %round, 1; mad.wide.u32 %p, %x, 8, %table; ld.u64 %latest, [%p];
              setp.lt.s32 %more, %round, 0; @%more bra next;
              {body}
            next:
              .loc 1 1 1
              add.s32 %round, %round, 1; setp.lt.s32 %more, %round, {ROUNDS}; @%more bra again;
              ld.param.u64 %p, [sums]; mad.wide.u32 %p, %thread, 4, %p; st.u32 [%p], %sum;
              ret;
            }}",
            padding = padding(is_crowded),
            left = LENGTHS[2],
            right = LENGTHS[3],
            fill_left = fill("left", 2),
            fill_right = fill("right", 3),
            body = self.body,
        )
    }
}

fn padding(is_crowded: bool) -> usize {
    if is_crowded { 4096 - 40 } else { 1 }
}

fn carried_pointers(mode: Mode) {
    let mut random = Rng::with_seed(2);
    let device = Device::open(&options(mode)).unwrap();
    let input =
        |object: usize| device.upload(&(0..LENGTHS[object]).map(|at| word(object, at)).collect::<Vec<_>>()).unwrap();
    let (first, second) = (input(0), input(1));
    let table = device.upload(&[first.address(), second.address()]).unwrap();
    let mut faulty = 0;
    for case in 0..12 {
        let (kernel, is_crowded) = (Kernel::new(&mut random), case % 2 == 1);
        let text = kernel.ptx(is_crowded);
        let module = device.load(&text).unwrap();
        ptxsan_test_toolkit::assemble(module.ptx().unwrap());
        let [counter, sums] = [&kernel.counter, &kernel.sums].map(|like| device.alloc::<u32>(like.len()).unwrap());
        let arguments = [
            first.arg(),
            second.arg(),
            table.arg(),
            counter.arg(),
            sums.arg(),
            ptxsan::Arg::bytes(&vec![0; padding(is_crowded)]),
        ];
        let outcome = module.kernel("k").unwrap().launch(Shape::linear(1, THREADS as u32), &arguments).unwrap();

        assert!(outcome.reports.iter().all(|report| report.kind == Kind::OutOfBounds), "{outcome:#?}");
        let faults: BTreeMap<_, _> =
            outcome.reports.iter().map(|report| (report.frames[0].line.unwrap(), report.count)).collect();
        assert_eq!(faults, kernel.faults, "{text}");
        assert_eq!((sums.to_vec().unwrap(), counter.to_vec().unwrap()), (kernel.sums, kernel.counter), "{text}");
        faulty += usize::from(!faults.is_empty());
    }
    assert!((2..=10).contains(&faulty), "{faulty} kernels were faulty: the generator should make both kinds");
}
