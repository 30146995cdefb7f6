//! Random programs run on several fillings of their unwritten memory. A byte of the results that differs must be reported.

#[path = "../../executor/tests/device/mod.rs"]
mod device;

use std::ops::Range;
use std::sync::Arc;

use device::Device;
use fastrand::Rng;
use parking_lot::Mutex;
use ptxsan_driver::OBSERVE_UNWRITTEN;
use ptxsan_executor::{AddressSpace, Launch, Mapping, Module};
use ptxsan_observer::{Definedness, Findings, Kernel, Transfer, Work};

const BUFFER: u64 = 1 << 32;
/// Bytes of input for each of 32 threads, and then as many of results.
const HALF: u64 = 32 * 32;

/// `R`, `H`, `D` and `P` stand for any register of 32, 16 and 64 bits and any predicate; `V` for a word, register or not;
/// `S` for a small number; and `O` for the offset of a word.
const INSTRUCTIONS: &str = "ld.global.u32 R, [%in+O]|ld.global.s8 R, [%in+O]|ld.global.u16 H, [%in+O]|ld.global.u64 D, [%in+8]
    ld.global.v2.u16 {%h0, %h1}, [%in+O]|st.global.u8 [%in+O], R|st.global.u32 [%in+O], R|and.b32 R, R, V|and.b32 R, R, V
    or.b32 R, R, V|xor.b32 R, R, V|not.b32 R, R|lop3.b32 R, R, R, V, 0xca|lop3.b32 R, R, V, R, 0xe8|shl.b32 R, R, S
    shr.u32 R, R, S|shr.s32 R, R, S|shr.u32 R, V, R|shf.l.wrap.b32 R, R, R, S|bfe.s32 R, R, S, S|bfe.u32 R, R, S, 8
    bfi.b32 R, R, R, S, S|prmt.b32 R, R, R, V|brev.b32 R, R|clz.b32 R, R|popc.b32 R, R|bfind.u32 R, R|bfind.s32 R, R|cnot.b32 R, R
    add.u32 R, R, V|sub.u32 R, R, V|neg.s32 R, R|mul.lo.s32 R, R, V|mul.lo.u32 R, R, 256|mul.hi.u32 R, R, V|mad.lo.s32 R, R, V, R
    mul.wide.s32 D, R, V|mul.wide.u16 R, H, 256|mul.wide.s16 R, H, 16|mad.wide.u32 D, R, 4, D|min.u32 R, R, V|max.s32 R, R, V
    div.u32 R, R, V|abs.s32 R, R|add.cc.u32 R, R, V; addc.u32 R, 0, 0|add.s64 D, D, D|shl.b64 D, D, S|shr.s64 D, D, S
    cvt.u16.u32 H, R|cvt.s32.s16 R, H|cvt.u32.u8 R, R|cvt.s64.s32 D, R|cvt.u32.u64 R, D|cvt.s16.s8 H, H|cvt.rn.f32.s32 R, R
    cvt.rn.f16x2.f32 R, R, R|mov.b32 R, {H, H}|mov.b32 {%h0, %h1}, R|mov.b64 D, {R, R}|mov.b64 {%r0, %r1}, D|mov.b32 R, V
    add.f32 R, R, R|add.f16x2 R, R, R|max.f32 R, R, R|setp.eq.u32 P, R, V|setp.lt.s32 P, R, V|setp.le.u32 P, R, V
    setp.gt.s16 P, H, H|setp.ge.and.u32 P, R, V, P|setp.ne.or.u64 P, D, D, !P|setp.lt.f32 P, R, R|and.pred P, P, P|or.pred P, P, P
    selp.b32 R, R, V, P|slct.b32.s32 R, R, R, R|@P mov.b32 R, V|@!P add.u32 R, R, 1|shfl.sync.bfly.b32 R, R, S, 31, -1
    shfl.sync.idx.b32 R, R, R, 31, -1|vote.sync.ballot.b32 R, P, -1|vote.sync.any.pred P, P, -1|vote.sync.all.pred P, P, -1
    match.any.sync.b32 R, R, -1|redux.sync.add.u32 R, R, -1|atom.global.or.b32 R, [%in+O], V|atom.global.and.b32 R, [%in+O], V
    atom.global.add.u32 R, [%in+O], V|atom.global.exch.b32 R, [%in+O], R|st.local.u16 [stack+2], H|st.local.u32 [stack+O], R
    st.local.u64 [stack+8], D|ld.local.s16 R, [stack+O]|ld.local.u64 D, [stack+8]|st.shared.u32 [%own], R|st.shared.u8 [%own+1], R
    ld.shared.u32 R, [%other]|cp.async.ca.shared.global [%own], [%in+O], 4; cp.async.wait_all
    ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {R}, [%row]|movmatrix.sync.aligned.m8n8.trans.b16 R, R
    mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%r0, %r1}, {R}, {R}, {R, R}|call (R), swap, (R)
    { @P bra $skip; mov.b32 R, V; $skip: }|@P st.global.u32 [%in+O], V";

fn program(rng: &mut Rng) -> String {
    let choices: Vec<&str> = INSTRUCTIONS.split(['|', '\n']).collect();
    let mut body = String::from("ld.global.u32 %r0, [%in]; ld.global.u32 %r1, [%in+4];\n");
    for _ in 0..rng.usize(2..12) {
        for letter in rng.choice(&choices).unwrap().chars() {
            let words = [0, 0xff, 0xff00, 0xffff_0000, 0x8000_0000, !0, 0x3210, 0x98ba, rng.u32(..)];
            body += &match letter {
                'V' if rng.bool() => rng.choice(words).unwrap().to_string(),
                'R' | 'V' => format!("%r{}", rng.u8(..4)),
                'H' | 'D' | 'P' => format!("%{}{}", letter.to_ascii_lowercase(), rng.u8(..2)),
                'S' => rng.u8(..34).to_string(),
                'O' => (4 * rng.u8(..4)).to_string(),
                other => other.into(),
            };
        }
        body += if body.ends_with(": }") { "\n" } else { ";\n" };
    }
    format!(
        ".version 8.0\n.target sm_80\n.address_size 64
        .func (.reg .b32 %to) swap(.reg .b32 %from) {{ prmt.b32 %to, %from, 0, 0x1042; ret; }}
        .entry k(.param .u64 data) {{
        .reg .b64 %in, %d<2>; .reg .b32 %r<4>, %own, %other, %row; .reg .b16 %h<2>; .reg .pred %p<2>;
        .local .align 16 .b8 stack[16]; .shared .align 16 .b8 tile[128];
        ld.param.u64 %in, [data]; mov.u32 %r2, %tid.x; mad.wide.u32 %in, %r2, 32, %in; mov.u32 %r3, tile;
        mad.lo.u32 %own, %r2, 4, %r3; xor.b32 %other, %own, 12; and.b32 %row, %own, -16; mov.b16 %h0, 1; mov.b16 %h1, 2;
        mov.b64 %d0, 3; mov.b64 %d1, -4; setp.lt.u32 %p0, %r2, 9; setp.lt.u32 %p1, %r2, 40;
        st.local.v4.u32 [stack], {{%r2, %r2, %r2, %r2}}; st.shared.u32 [%own], %r2;
        {body}
        st.global.v4.u32 [%in+{HALF}], {{%r0, %r1, %r2, %r3}}; st.global.u64 [%in+{HALF}+16], %d0;
        st.global.v2.u16 [%in+{HALF}+24], {{%h0, %h1}}; selp.u32 %r0, 1, 0, %p0; st.global.u32 [%in+{HALF}+28], %r0; ret; }}"
    )
}

struct ByteToHost(u64);

impl Transfer for ByteToHost {
    fn shape(&self) -> (u64, u64) {
        (1, 1)
    }
    fn source(&self, _: u64) -> Option<u64> {
        Some(self.0)
    }
    fn destination(&self, _: u64) -> Option<u64> {
        None
    }
    fn changes(&self, _: u64, _: Range<u64>) -> bool {
        true
    }
    fn writes_host_memory(&self) -> bool {
        false
    }
}

/// The results, and for each byte of them whether the kernel or a copy of that byte is reported.
fn run(module: &Arc<Module>, input: &[Option<u8>], mut filling: impl FnMut() -> u8) -> Vec<(u8, bool)> {
    let (device, mut bytes, definedness) = (Device(AddressSpace::default()), vec![0u128; 128], Definedness::default());
    // SAFETY: the vector owns the bytes, and nothing else refers to them.
    device.0.map(BUFFER, unsafe { Mapping::new(bytes.as_mut_ptr().cast(), 2 * HALF, Arc::new(bytes)) }).unwrap();
    device.0.write(BUFFER, &Vec::from_iter(input.iter().map(|byte| byte.unwrap_or_else(&mut filling)))).unwrap();
    let unwritten = (BUFFER..).zip(input).filter(|(_, byte)| byte.is_none());
    unwritten.for_each(|(at, _)| definedness.unwrite(at..at + 1, false));
    let (grid, block, parameters, findings) =
        ([1; 3], [32, 1, 1], &BUFFER.to_le_bytes(), Mutex::new(Findings::default()));
    let kernel = Kernel { module: module.clone(), index: 0, grid, block, cluster: [1; 3], dynamic_shared: 0 };
    definedness.launch((0, OBSERVE_UNWRITTEN), &kernel, &device.0, &findings, |tracker| {
        let launch = Launch { grid, block, parameters, tracker: Some(tracker), ..Launch::default() };
        module.launch(0, &launch, &device).unwrap()
    });
    let (is_used, work) = (!findings.lock().take().is_empty(), Work { checks: OBSERVE_UNWRITTEN, ..Work::default() });
    let mut results = vec![0; HALF as usize];
    device.0.read(BUFFER + HALF, &mut results).unwrap();
    let is_reported = |at| {
        definedness.transfer(&work, (&ByteToHost(at), None), &device.0, &findings);
        !findings.lock().take().is_empty() || is_used
    };
    results.into_iter().zip((BUFFER + HALF..).map(is_reported)).collect()
}

#[test]
fn a_result_that_depends_on_unwritten_memory_is_reported() {
    let (mut differing, mut reported) = (0, 0);
    for seed in 0..1200 {
        let rng = &mut Rng::with_seed(seed);
        let (ptx, rarity) = (program(rng), rng.choice([3, 8, 200]).unwrap());
        let module = Module::load(&ptx, &AddressSpace::default(), &mut |_, _, _| None);
        let module = Arc::new(module.unwrap_or_else(|error| panic!("{error}\n{ptx}")));
        let byte =
            |_| Some(rng.u8(..)).and_then(|any| (rng.u8(..rarity) > 0).then(|| rng.choice([0, !0, any]).unwrap()));
        let input: Vec<Option<u8>> = (0..HALF).map(byte).collect();
        let runs = [run(&module, &input, || 0), run(&module, &input, || !0), run(&module, &input, || rng.u8(..))];
        for at in 0..HALF as usize {
            let differs = runs.iter().any(|run| run[at].0 != runs[0][at].0);
            assert!(!differs || runs.iter().all(|run| run[at].1), "seed {seed}, byte {at}:\n{ptx}");
            (differing, reported) = (differing + u32::from(differs), reported + u32::from(runs[0][at].1));
        }
    }
    assert!(differing > 50_000 && reported < 2 * differing, "{differing} bytes differ, and {reported} are reported");
}

#[test]
fn shadows_take_less_than_the_memory_that_is_touched() {
    const SIZE: u64 = 4 << 20;
    let (device, mut bytes, definedness) =
        (Device(AddressSpace::default()), vec![0u128; SIZE as usize / 16], Definedness::default());
    // SAFETY: the vector owns the bytes, and nothing else refers to them.
    device.0.map(BUFFER, unsafe { Mapping::new(bytes.as_mut_ptr().cast(), SIZE, Arc::new(bytes)) }).unwrap();
    definedness.unwrite(BUFFER..BUFFER + (1 << 30), false);
    assert!(definedness.footprint() < 64 << 10);
    // Each 16 bytes get a defined word, and results from two origins.
    let ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 data) {
        .reg .b64 %at; .reg .b32 %r<3>; ld.param.u64 %at, [data]; mov.u32 %r0, %ctaid.x; mov.u32 %r1, %tid.x;
        mad.lo.u32 %r0, %r0, 256, %r1; mad.wide.u32 %at, %r0, 16, %at; ld.global.u32 %r1, [%at];
        ld.global.u32 %r2, [%at+8]; add.u32 %r1, %r1, 1; st.global.v4.u32 [%at], {%r0, %r1, %r2, %r2}; ret; }";
    let module = Arc::new(Module::load(ptx, &device.0, &mut |_, _, _| None).unwrap());
    let (grid, block, parameters) = ([SIZE as u32 / 4096, 1, 1], [256, 1, 1], &BUFFER.to_le_bytes());
    let kernel = Kernel { module: module.clone(), index: 0, grid, block, cluster: [1; 3], dynamic_shared: 0 };
    definedness.launch((0, OBSERVE_UNWRITTEN), &kernel, &device.0, &Mutex::default(), |tracker| {
        let launch = Launch { grid, block, parameters, tracker: Some(tracker), ..Launch::default() };
        module.launch(0, &launch, &device).unwrap()
    });
    assert_eq!(definedness.count_unwritten(&device.0, BUFFER..BUFFER + SIZE), (SIZE / 4 * 3, BUFFER + 4));
    assert!(definedness.footprint() as u64 <= SIZE, "{}", definedness.footprint());
}
