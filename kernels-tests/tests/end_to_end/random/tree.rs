//! A random kernel as a tree, from which come its PTX, its CUDA C++ and its model.
//!
//! An index is made on 32 bits, and wraps; it is then widened as its [`Widening`] says. An object is only read, only written or only added to, and every write
//! stores the same value, so no result depends on the order of threads.

/// What a write stores.
pub const STORED: u32 = 7;
/// The entries of the table that indices are read from.
pub const TABLE: u32 = 16;

pub struct Kernel {
    pub name: String,
    pub objects: Vec<Object>,
    pub body: Vec<Statement>,
    /// Its parameter block has no room for bounds, so it looks them up.
    pub is_crowded: bool,
}

/// A kernel's parameters: these pointers, one for each possible object, then each [`Number`], then padding. `high` and
/// `low` are equal, and point nowhere.
pub const POINTERS: [&str; 8] = ["object0", "object1", "object2", "table", "slots", "sums", "high", "low"];
pub const MOST_OBJECTS: usize = 3;

impl Kernel {
    /// The bytes of its last parameter.
    pub fn padding(&self) -> usize {
        if self.is_crowded { 4096 - 8 * POINTERS.len() - 4 * Number::ALL.len() } else { 1 }
    }

    /// The name of a variable, which is unique in the module.
    pub fn symbol(&self, object: usize) -> String {
        format!("{}_{object}", self.name)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Object {
    pub space: Space,
    pub role: Role,
    /// Its words, if the text fixes them; else those of the launch that it was made for.
    pub length: u32,
}

impl Object {
    /// Whether it is a piece of a pool, with poison around it.
    pub fn is_piece(self) -> bool {
        self.space == Space::Allocation && self.length % 4 < 2
    }

    /// The words by which its pointer lies before it. A freed piece started there.
    pub fn bias(self) -> u32 {
        (self.is_piece() && self.length % 4 == 1).into()
    }
}

/// Word `at` of object number `object`, when the kernel's own statements start.
pub fn initial(object: usize, at: u32) -> u32 {
    1000 * (object as u32 + 1) + at
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Space {
    Allocation,
    Variable,
    Constant,
    Shared,
    DynamicShared,
    Local,
    Heap,
}

impl Space {
    pub fn is_sized_by_launch(self) -> bool {
        matches!(self, Self::Allocation | Self::DynamicShared | Self::Heap)
    }

    pub fn is_shared(self) -> bool {
        matches!(self, Self::Shared | Self::DynamicShared)
    }

    pub fn is_private(self) -> bool {
        matches!(self, Self::Local | Self::Heap)
    }

    /// The host fills the others and reads them back. These the kernel fills first, and adds to its sum last.
    pub fn is_filled_by_kernel(self) -> bool {
        self.is_shared() || self.is_private()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Into the thread's sum.
    Read,
    Written,
    /// By atomics, 1 at a time.
    Tallied,
}

/// A scalar parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Number {
    Bound,
    Trips,
    Start,
    Stride,
    /// Cancels [`BIAS`], so that an index wraps on its way.
    Bias,
    /// The length of the object, if any, that is dynamic shared memory.
    SharedWords,
    HeapWords,
}

pub const BIAS: u32 = 0x7fff_fff0;

impl Number {
    pub const ALL: [Self; 7] =
        [Self::Bound, Self::Trips, Self::Start, Self::Stride, Self::Bias, Self::SharedWords, Self::HeapWords];
}

/// A special register, with its axis.
#[derive(Clone, Copy, Debug)]
pub enum Special {
    Thread(usize),
    Block(usize),
    Threads(usize),
    Blocks(usize),
}

#[derive(Clone, Debug)]
pub enum Value {
    Constant(u32),
    Number(Number),
    Special(Special),
    /// The counter of the loop at this depth.
    Counter(usize),
    /// The table's entry at this index, modulo [`TABLE`].
    Entry(Box<Value>),
    Binary(Operator, Box<[Value; 2]>),
}

/// All are unsigned.
#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    And,
    Xor,
    ShiftRight,
    Remainder,
    Least,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Less,
    AtMost,
    Unequal,
    AtLeast,
    Greater,
}

#[derive(Clone, Debug)]
pub struct Condition {
    pub left: Value,
    pub order: Order,
    pub right: Value,
    pub is_signed: bool,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Group(Group),
    If(Condition, Vec<Statement>),
    /// Leaves the innermost loop, or outside any the body.
    LeaveIf(Condition),
    Loop(Loop),
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub first: Value,
    /// On the counter, before each round.
    pub runs_while: Condition,
    pub step: Value,
    pub body: Vec<Statement>,
}

/// Accesses at constant offsets from one pointer, as unrolling makes them.
#[derive(Clone, Debug)]
pub struct Group {
    pub object: usize,
    pub route: Route,
    pub index: Value,
    /// How the index becomes 64 bits.
    pub is_signed: bool,
    pub widening: Widening,
    /// If not 0, the group is right inside a loop, whose rounds each move the pointer by this many words. The index is
    /// then the same in every round.
    pub walk: i64,
    pub accesses: Vec<Access>,
}

/// What is done to an index once it has 64 bits. None changes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Widening {
    Plain,
    /// `high` is added, and `low` taken away.
    Subtracted,
    /// Stored to memory, and loaded again.
    Loaded,
}

#[derive(Clone, Debug)]
pub struct Access {
    pub line: u32,
    pub offset: i64,
    pub guard: Option<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Direct,
    Generic,
    /// To a function that makes the access.
    Call,
    /// Stored to memory, and loaded again.
    Loaded,
    /// Odd threads take this other allocation.
    Chosen(usize),
}
