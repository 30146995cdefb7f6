//! Small programs with no branch, in which each statement is run by some of the threads.

use fastrand::Rng;

pub const BLOCKS: usize = 2;
pub const WARPS: usize = 3;
pub const THREADS: usize = BLOCKS * WARPS * 32;
/// The bytes of data in each space. The flags follow them, and in global memory what each statement has read.
pub const DATA: usize = 2048;
pub const RESULTS: usize = DATA + 64;
/// The line of the first statement. Each has one.
pub const FIRST_LINE: u32 = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    Global,
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Load,
    Store,
    Reduce,
}

/// Some lanes of a warp, which is numbered in the grid.
#[derive(Clone, Copy, Debug)]
pub struct Lanes {
    pub warp: usize,
    pub mask: u32,
}

#[derive(Clone, Copy, Debug)]
pub enum Statement {
    /// Lane `l` touches `size` bytes at `start + l * stride`. No two stores have the same value.
    Data {
        by: Lanes,
        space: Space,
        kind: Kind,
        size: usize,
        start: usize,
        stride: usize,
        is_wide: bool,
    },
    /// One lane loads a flag, or exchanges it for the statement's number plus 1.
    Flag {
        by: Lanes,
        space: Space,
        index: usize,
        writes: bool,
        acquires: bool,
        releases: bool,
        is_wide: bool,
    },
    Fence {
        by: Lanes,
        is_wide: bool,
    },
    WarpBarrier(Lanes),
    BlockBarrier,
    /// A named barrier of two warps of a block. The first may only arrive.
    Pair {
        warps: [usize; 2],
        first_waits: bool,
    },
}

pub struct Program(pub Vec<Statement>);

impl Lanes {
    pub fn threads(self) -> impl Iterator<Item = usize> {
        (0..32).filter(move |lane| self.mask >> lane & 1 == 1).map(move |lane| 32 * self.warp + lane)
    }

    fn guard(self) -> String {
        format!(
            "setp.eq.u32 %p, %warp, {}; and.b32 %r, %bit, {}; setp.ne.and.u32 %p, %r, 0, %p; @%p",
            self.warp, self.mask
        )
    }
}

impl Program {
    /// Accesses by two or three parties in turn, and between each two, some synchronization that is often just enough.
    pub fn random(rng: &mut Rng) -> Self {
        let space = if rng.bool() { Space::Global } else { Space::Shared };
        let warps = if space == Space::Global && rng.bool() { BLOCKS * WARPS } else { rng.usize(1..=WARPS) };
        let party = |rng: &mut Rng| Lanes {
            warp: rng.usize(..warps),
            mask: *rng.choice(&[1, 1, 1, 2, 2, 3, 5, 0xff, !0]).unwrap(),
        };
        let (mut statements, mut from) = (Vec::new(), party(rng));
        for turn in 0..rng.usize(2..5) {
            let to = if turn == 0 { from } else { party(rng) };
            (0..if turn == 0 { 0 } else { rng.usize(1..3) }).for_each(|_| synchronize(rng, from, to, &mut statements));
            let kind = *rng.choice(&[Kind::Load, Kind::Load, Kind::Store, Kind::Store, Kind::Reduce]).unwrap();
            let size = if kind == Kind::Reduce { 4 } else { *rng.choice(&[2, 4, 4, 8]).unwrap() };
            let stride = size * *rng.choice(&[usize::from(kind == Kind::Store), 1, 1, 2]).unwrap();
            let start = 120 + size * rng.usize(..2);
            statements.push(Statement::Data { by: to, space, kind, size, start, stride, is_wide: rng.u8(..4) > 0 });
            from = to;
        }
        Self(statements)
    }

    pub fn ptx(&self) -> String {
        let scope = |is_wide| if is_wide { "gpu" } else { "cta" };
        let place = |space| if space == Space::Global { ("global", "%g") } else { ("shared", "%s") };
        let line = |(number, statement): (usize, &Statement)| match *statement {
            Statement::Data { by, space, kind, size, start, stride, is_wide } => {
                let ((space, base), bits, guard) = (place(space), 8 * size, by.guard());
                let access = match kind {
                    Kind::Load => format!("ld.{space}.u{bits} %d, [%a+{start}]"),
                    Kind::Store => format!("st.{space}.u{bits} [%a+{start}], %d"),
                    Kind::Reduce => format!("red.relaxed.{}.{space}.add.u32 [%a+{start}], 1", scope(is_wide)),
                };
                let value = (number as u64 + 1) * 0x0101_0101_0101_0101;
                format!("mad.wide.u32 %a, %lane, {stride}, {base}; mov.u64 %d, {value}; {guard} {access};")
            }
            Statement::Flag { by, space, index, writes, acquires, releases, is_wide } => {
                let order =
                    [["relaxed", "release"], ["acquire", "acq_rel"]][usize::from(acquires)][usize::from(releases)];
                let ((space, base), scope, at) = (place(space), scope(is_wide), DATA + 4 * index);
                let access = match writes {
                    true => format!("atom.{order}.{scope}.{space}.exch.b32 %r, [{base}+{at}], {}", number + 1),
                    false => format!("ld.{order}.{scope}.{space}.u32 %r, [{base}+{at}]"),
                };
                format!("{} {access}; @%p st.global.u32 [%g+{}], %r;", by.guard(), RESULTS + 4 * number)
            }
            Statement::Fence { by, is_wide } => format!("{} fence.acq_rel.{};", by.guard(), scope(is_wide)),
            Statement::WarpBarrier(by) => format!("{} bar.warp.sync {};", by.guard(), by.mask),
            Statement::BlockBarrier => "bar.sync 0;".into(),
            Statement::Pair { warps: [first, second], first_waits } => {
                let [first, second] = [first, second].map(|warp| Lanes { warp, mask: !0 }.guard());
                let (own, id) = (if first_waits { "sync" } else { "arrive" }, 1 + number % 15);
                format!("{first} bar.{own} {id}, 64; {second} bar.sync {id}, 64;")
            }
        };
        let lines: Vec<String> = self.0.iter().enumerate().map(line).collect();
        format!(
            ".version 8.0\n.target sm_80\n.address_size 64
             .entry k(.param .u64 p) {{ .reg .b64 %g, %s, %a, %d; .reg .b32 %warp, %lane, %bit, %r; .reg .pred %p; \
             .shared .align 128 .b8 s[{RESULTS}]; ld.param.u64 %g, [p]; mov.u64 %s, s; mov.u32 %lane, %laneid;
             shl.b32 %bit, 1, %lane; mov.u32 %r, %tid.x; shr.u32 %r, %r, 5; mov.u32 %warp, %ctaid.x; \
             mad.lo.u32 %warp, %warp, {WARPS}, %r;\n{}\nret; }}",
            lines.join("\n")
        )
    }
}

fn synchronize(rng: &mut Rng, from: Lanes, to: Lanes, statements: &mut Vec<Statement>) {
    let (is_one_block, leader) =
        (from.warp / WARPS == to.warp / WARPS, |it: Lanes| Lanes { mask: 1 << it.mask.trailing_zeros(), ..it });
    let mostly = |rng: &mut Rng| rng.u8(..8) > 0;
    let gather = |rng: &mut Rng, it: Lanes| match rng.u8(..4) {
        0 => None,
        1 if !is_one_block => Some(Statement::BlockBarrier),
        _ => Some(Statement::WarpBarrier(Lanes { mask: if rng.bool() { it.mask } else { !0 }, ..it })),
    };
    match rng.u8(..6) {
        0 if is_one_block => statements.push(Statement::BlockBarrier),
        1 if from.warp == to.warp => {
            statements.push(Statement::WarpBarrier(Lanes {
                mask: from.mask | if mostly(rng) { to.mask } else { 4 },
                ..from
            }));
        }
        1 | 2 if is_one_block && from.warp != to.warp => {
            let warps = if mostly(rng) { [from.warp, to.warp] } else { [to.warp, from.warp] };
            statements.push(Statement::Pair { warps, first_waits: rng.bool() });
        }
        _ => {
            let (space, index) =
                (if is_one_block && rng.bool() { Space::Shared } else { Space::Global }, rng.usize(..2));
            let wide = |rng: &mut Rng| if is_one_block { rng.bool() } else { mostly(rng) };
            let (releases, acquires) = (rng.bool(), rng.bool());
            statements.extend(gather(rng, from));
            statements
                .extend((!releases && mostly(rng)).then(|| Statement::Fence { by: leader(from), is_wide: wide(rng) }));
            statements.push(Statement::Flag {
                by: leader(from),
                space,
                index,
                writes: true,
                acquires: false,
                releases,
                is_wide: wide(rng),
            });
            let (by, writes) = (leader(to), rng.bool());
            statements.push(Statement::Flag {
                by,
                space,
                index,
                writes,
                acquires,
                releases: writes && rng.bool(),
                is_wide: wide(rng),
            });
            statements.extend((!acquires && mostly(rng)).then(|| Statement::Fence { by, is_wide: wide(rng) }));
            statements.extend(gather(rng, to));
        }
    }
}
