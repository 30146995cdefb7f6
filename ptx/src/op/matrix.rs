//! Matrix instructions, which a warp or a warpgroup runs together.

use super::modifiers::Modifiers;
use super::{AsyncGroup, Element, Logic, Op, Rounding, Space, copy};

/// `.mMnNkK`: A has M rows and K columns, and B has K rows and N columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Rows of the result.
    pub m: u16,
    /// Columns of the result.
    pub n: u16,
    /// Terms in each sum.
    pub k: u16,
}

impl Shape {
    fn from_name(name: &str) -> Option<Self> {
        let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
        let (n, k) = rest.split_once('k')?;
        let size = |digits: &str| digits.parse().ok().filter(|size| (4..=256).contains(size));
        Some(Self { m: size(m)?, n: size(n)?, k: size(k)? })
    }
}

/// D = A × B + C
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mma {
    /// The sizes of the matrices.
    pub shape: Shape,
    /// The types of D, A, B and C.
    pub elements: [Element; 4],
    /// On single bits, what stands for multiplication.
    pub logic: Option<Logic>,
    /// `None` where it names none.
    pub rounding: Option<Rounding>,
    /// `.satfinite`
    pub saturates: bool,
    /// `.sp`: only half of A is given, with metadata that says which.
    pub is_sparse: bool,
}

pub(super) fn mma(words: &mut Modifiers<'_>) -> Option<Mma> {
    words.ignore(&["sync", "aligned", "row", "col", "popc"]);
    let elements = match [(); 4].map(|()| words.take(Element::from_name)) {
        [Some(d), Some(a), Some(b), c] => [d, a, b, c.unwrap_or(d)],
        [Some(d), Some(c), ..] => [d, Element::F16, Element::F16, c],
        _ => return None,
    };
    Some(Mma {
        shape: words.take(Shape::from_name)?,
        elements,
        logic: words.take(Logic::from_name),
        rounding: words.take(Rounding::from_name),
        saturates: words.flag("satfinite"),
        is_sparse: words.flag("sp") || words.flag("sp::ordered_metadata"),
    })
}

/// Which matrix of a product a fragment is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Matrix {
    /// The left factor.
    A,
    /// The right factor.
    B,
    /// C or D.
    Accumulator,
}

/// `wmma.load` or `wmma.store`. After the fragment and the address comes a stride, unless the matrix is dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixTile {
    /// False for a store.
    pub loads: bool,
    /// Which matrix it moves.
    pub matrix: Matrix,
    /// The shape of the product.
    pub shape: Shape,
    /// The type of an element.
    pub element: Element,
    /// `.row`, and not `.col`.
    pub is_row_major: bool,
    /// The space of its address.
    pub space: Space,
}

impl MatrixTile {
    /// How many rows or columns lie a stride apart in memory, and the elements in each.
    pub fn lines(self) -> (u64, u64) {
        let Shape { m, n, k } = self.shape;
        let (rows, columns) = match self.matrix {
            Matrix::A => (m.into(), k.into()),
            Matrix::B => (k.into(), n.into()),
            Matrix::Accumulator => (m.into(), n.into()),
        };
        if self.is_row_major { (rows, columns) } else { (columns, rows) }
    }
}

pub(super) fn wmma(words: &mut Modifiers<'_>) -> Option<Op> {
    if words.flag("mma") {
        return mma(words).map(Op::Mma);
    }
    words.ignore(&["sync", "aligned"]);
    let matrices = [("a", Matrix::A), ("b", Matrix::B), ("c", Matrix::Accumulator), ("d", Matrix::Accumulator)];
    Some(Op::MatrixTile(MatrixTile {
        loads: words.choice(&[("load", true), ("store", false)])?,
        matrix: words.choice(&matrices)?,
        shape: words.take(Shape::from_name)?,
        element: words.take(Element::from_name)?,
        is_row_major: words.choice(&[("row", true), ("col", false)])?,
        space: Space::take(words),
    }))
}

/// `ldmatrix` or `stmatrix`. Each of the first lanes gives the address of a row of 16 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MatrixRows {
    /// False for a store.
    pub loads: bool,
    /// The rows of all its matrices.
    pub rows: u8,
    /// Whether each matrix is 8 by 8 values of 16 bits. The others have narrower values.
    pub is_b16: bool,
    /// `.trans`
    pub transposes: bool,
    /// The space of its address.
    pub space: Space,
}

pub(super) fn rows(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    words.ignore(&["sync", "aligned", "m8n8", "m8n16", "m16n8", "b8", "b8x16", "b6x16_p32", "b4x16_p64"]);
    Some(Op::MatrixRows(MatrixRows {
        loads: opcode == "ldmatrix",
        rows: words.choice(&[("x1", 1), ("x2", 2), ("x4", 4)])? * if words.flag("m16n16") { 16 } else { 8 },
        is_b16: words.flag("b16"),
        transposes: words.flag("trans"),
        space: Space::take(words),
    }))
}

pub(super) fn wgmma(words: &mut Modifiers<'_>) -> Option<Op> {
    words.ignore(&["sync", "aligned"]);
    if words.flag("mma_async") {
        mma(words).map(Op::Wgmma)
    } else if words.flag("fence") {
        Some(Op::WgmmaFence)
    } else {
        copy::group_op(AsyncGroup::Wgmma, words)
    }
}

/// The instructions of the fifth generation of tensor cores, as far as registers and memory tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TensorMemoryOp {
    /// `tcgen05.mma`, which reads shared memory through descriptors.
    Mma,
    /// `tcgen05.ld`
    Load,
    /// `tcgen05.ld.red`, which has a second result.
    LoadAndReduce,
    /// Any other. None of them writes a register.
    Other,
}

impl TensorMemoryOp {
    pub(super) fn take(words: &mut Modifiers<'_>) -> Self {
        match words.choice(&[("mma", Self::Mma), ("ld", Self::Load)]) {
            Some(Self::Load) if words.flag("red") => Self::LoadAndReduce,
            op => op.unwrap_or(Self::Other),
        }
    }
}
