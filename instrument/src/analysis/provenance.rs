//! From which root each value was derived, and how far that can be trusted.
//!
//! PTX does not tell pointers from numbers, so this is a guess, and it errs towards knowing nothing. A root is used in
//! two ways. Its bounds let an access pass quickly, which is right whatever the root. It also makes an access inside
//! another object a fault, which is right only where nothing but ordinary indexing lies between the two:
//! [`Fact::offset_distance`].

use ptxsan_ptx::cfg::{BlockId, Cfg};
use ptxsan_ptx::{Reg, StateSpace};
use rustc_hash::FxHashSet;

use super::values::{Channel, Choice, Field, Node, Value, Values};

/// Where an address comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Root {
    /// One of [`Values::objects`].
    Symbol(u32),
    Parameter(Field),
    /// A [`Node::Wide`].
    Loaded(Value),
    /// Known only at run time: that of whichever input a [`Node::Merge`] took, or a [`Node::Allocated`].
    Chosen(Value),
    Driver,
}

impl Root {
    /// For a loaded root, the statement that loads it and the register that gets it.
    pub fn load(self, values: &Values) -> Option<(usize, Reg)> {
        match self {
            Self::Loaded(value) if let Node::Wide { statement, reg, .. } = *values.node(value) => {
                Some((statement, reg))
            }
            _ => None,
        }
    }

    /// Where it gets its value, unless it has had that since the function started.
    pub fn block(self, values: &Values, cfg: &Cfg) -> Option<BlockId> {
        let (Self::Loaded(value) | Self::Chosen(value)) = self else { return None };
        match *values.node(value) {
            Node::Merge { by: Choice::Way { block, .. }, .. } => Some(block),
            Node::Merge { by: Choice::Select(statement) | Choice::Guard(statement), .. }
            | Node::Wide { statement, .. }
            | Node::Allocated(statement) => Some(cfg.block_of(statement)),
            _ => None,
        }
    }
}

/// Of two values that are added, the likelier pointer gives the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Number,
    /// 64 bits from outside: a pointer, or a `size_t`.
    Perhaps,
    Pointer,
}

/// What, besides its root, went into a value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Inputs(u8);

impl Inputs {
    /// Something that may be an address was added.
    const ADDED: u8 = 1;
    /// Something that may be an address was taken away.
    const TAKEN: u8 = 2;
    /// With both, the value may be the distance between two objects.
    const DISTANCE: u8 = Self::ADDED | Self::TAKEN;
    const MEMORY: u8 = 4;
    const CALL: u8 = 8;
    const SYMBOL: u8 = 16;
    /// Something of which nothing is known.
    const ANYTHING: u8 = 32;
    /// Something was subtracted, or a negative constant added.
    const LOWERED: u8 = 64;
    /// A number from the kernel's parameters.
    const GIVEN: u8 = 128;

    fn of(channel: Channel) -> u8 {
        match channel {
            Channel::Memory => Self::MEMORY,
            Channel::Call => Self::CALL,
        }
    }

    fn with(self, bits: u8) -> Self {
        Self(self.0 | bits)
    }

    fn negated(self) -> Self {
        Self(self.0 & !Self::DISTANCE | (self.0 & Self::ADDED) << 1 | (self.0 & Self::TAKEN) >> 1 | Self::LOWERED)
    }

    fn is_distance(self) -> bool {
        self.0 & Self::DISTANCE == Self::DISTANCE
    }
}

/// What a number may be the distance between.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    #[default]
    None,
    /// Two allocations; but it is as likely the difference of two `size_t`s.
    OfAllocations,
    /// Any two objects.
    OfVariables,
}

/// What is known of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fact {
    rank: Rank,
    /// `None` for a number, and where there is more than one candidate.
    pub root: Option<Root>,
    inputs: Inputs,
    /// What the root adds to the inputs, should it turn out to be a number.
    root_inputs: u8,
    /// For a number, the variable from which it is a distance, if that is all that makes it one.
    measured_from: Option<u32>,
    /// Whether bits of the address itself were set or cleared.
    is_masked: bool,
    /// Whether it may be 0 in place of an address.
    may_be_null: bool,
    /// Whether it may be an address in a space of its own rather than a generic one.
    pub is_in_space: bool,
    /// Whether it may be in the shared memory of another block.
    pub is_remote: bool,
    /// The value less its root, where that is a constant.
    pub exact: Option<i64>,
    /// The value less its root has at least this many trailing zero bits.
    pub zeros: u32,
}

/// No access needs more alignment than this, and no register has fewer bits.
const MAX_ZEROS: u32 = 8;

impl Fact {
    const NUMBER: Self = Self {
        rank: Rank::Number,
        root: None,
        inputs: Inputs(0),
        root_inputs: 0,
        measured_from: None,
        is_masked: false,
        may_be_null: false,
        is_in_space: false,
        is_remote: false,
        exact: None,
        zeros: 0,
    };
    pub const UNKNOWN: Self = Self {
        rank: Rank::Perhaps,
        inputs: Inputs(Inputs::DISTANCE | Inputs::ANYTHING),
        is_in_space: true,
        ..Self::NUMBER
    };

    fn rooted(root: Root, rank: Rank, root_inputs: u8) -> Self {
        Self {
            rank,
            root: Some(root),
            root_inputs: root_inputs | Inputs::ADDED,
            exact: Some(0),
            zeros: MAX_ZEROS,
            ..Self::NUMBER
        }
    }

    /// What its offset from its root may be, in a function whose calls may bring it a distance that is `received`, and
    /// that perhaps `subtracts_variable` addresses which it was passed.
    pub fn offset_distance(&self, received: Distance, subtracts_variable: bool) -> Distance {
        let has = |bits| self.inputs.0 & bits != 0;
        let own = match () {
            () if self.is_masked => Distance::OfVariables,
            () if !self.inputs.is_distance() => Distance::None,
            () if has(Inputs::SYMBOL | Inputs::ANYTHING) || has(Inputs::CALL) && subtracts_variable => {
                Distance::OfVariables
            }
            () => Distance::OfAllocations,
        };
        if has(Inputs::CALL) { own.max(received) } else { own }
    }

    /// The same of the value itself, where it may be added to an address.
    pub fn as_distance(&self, received: Distance, subtracts_variable: bool) -> Distance {
        match self.rank {
            Rank::Pointer => Distance::None,
            _ => self.as_number().offset_distance(received, subtracts_variable),
        }
    }

    pub fn has_subtracted_address(&self) -> bool {
        self.inputs.0 & Inputs::TAKEN != 0
    }

    pub fn has_loaded_offset(&self) -> bool {
        self.inputs.0 & Inputs::MEMORY != 0
    }

    pub fn has_received_offset(&self) -> bool {
        self.inputs.0 & Inputs::CALL != 0
    }

    pub fn may_be_pointer(&self) -> bool {
        self.rank != Rank::Number
    }

    pub fn may_be_in_variable(&self) -> bool {
        self.may_be_pointer() && self.as_number().inputs.0 & (Inputs::SYMBOL | Inputs::ANYTHING) != 0
    }

    /// Whether the address of a variable that is not its root may have gone into it.
    pub fn may_hold_another_variable(&self) -> bool {
        let others = if matches!(self.root, Some(Root::Symbol(_))) { self.inputs } else { self.as_number().inputs };
        others.0 & (Inputs::SYMBOL | Inputs::ANYTHING) != 0
    }

    /// Whether it is the likelier pointer.
    pub fn outranks(&self, other: Self) -> bool {
        self.rank > other.rank
    }

    /// The same, where the bits that were cleared in `pointer` to make it are put back.
    pub fn unmasked(self, pointer: Self) -> Self {
        Self { is_masked: pointer.is_masked, inputs: pointer.inputs, ..self }
    }

    /// Whether it may be a pointer to before its object, such as `p - 1`, and so happen to equal another's address.
    pub fn may_precede_its_object(&self, values: &Values) -> bool {
        let from_outside = Inputs::GIVEN | Inputs::MEMORY | Inputs::CALL | Inputs::ADDED;
        let may_be_negative = match self.root {
            Some(Root::Symbol(index)) if values.objects[index as usize].space == StateSpace::Global => 0,
            Some(Root::Symbol(_)) => Inputs::LOWERED | from_outside,
            // An odd step is a count's, such as `n - 1`.
            Some(_) if self.zeros > 0 => Inputs::LOWERED,
            None if self.rank == Rank::Pointer => Inputs::LOWERED,
            _ => 0,
        };
        self.inputs.0 & may_be_negative != 0 && self.exact.is_none_or(i64::is_negative)
    }

    fn is_null(self) -> bool {
        self.rank == Rank::Number && self.exact == Some(0)
    }

    fn as_number(self) -> Self {
        if self.rank == Rank::Number {
            self
        } else {
            Self { inputs: self.inputs.with(self.root_inputs), ..Self::NUMBER }
        }
    }

    fn without_root(self) -> Self {
        if self.rank == Rank::Number { self } else { Self { root: None, exact: None, zeros: 0, ..self } }
    }

    /// The two, likelier pointer first.
    fn ranked(self, other: Self) -> (Self, Self) {
        if self.rank >= other.rank { (self, other) } else { (other, self) }
    }

    fn plus(self, other: Self) -> Self {
        let (mut sum, offset) = self.ranked(other);
        // Where the likelier one is 0, the other is the pointer, as in `a + (c ? b - a : 0)` or `(c ? b : 0) + (c ? 0 : a)`.
        let may_swap =
            sum.may_be_null && offset.may_be_pointer() && (sum.has_subtracted_address() || offset.may_be_null);
        if sum.rank == offset.rank || may_swap {
            sum = sum.without_root();
        }
        let mut offset = offset.as_number();
        // A distance from one variable leads to no other from a third, so there it is an index.
        if matches!((sum.root, offset.measured_from), (Some(Root::Symbol(own)), Some(other)) if own != other) {
            offset.inputs.0 &= !(Inputs::DISTANCE | Inputs::SYMBOL);
        }
        sum.measured_from = sum.measured_with(offset);
        sum.inputs = sum.inputs.with(offset.inputs.0);
        sum.exact =
            sum.exact.zip(offset.exact).and_then(|(a, b)| a.checked_add(b)).filter(|sum| i32::try_from(*sum).is_ok());
        sum.zeros = sum.zeros.min(offset.zeros);
        sum
    }

    /// What a number that is made of the two is measured from.
    fn measured_with(self, other: Self) -> Option<u32> {
        let is_plain = |fact: Self| fact.as_number().inputs.0 & Inputs::TAKEN == 0 && fact.rank != Rank::Pointer;
        self.measured_from.filter(|_| is_plain(other)).or(other.measured_from.filter(|_| is_plain(self)))
    }

    /// What a function makes of this argument, where its result is known to be `by` of the parameter.
    fn changed(self, by: Self) -> Self {
        let sum = self.plus(Self { inputs: by.inputs, exact: by.exact, zeros: by.zeros, ..Self::NUMBER });
        Self {
            rank: sum.rank.max(by.rank),
            is_masked: sum.is_masked || by.is_masked,
            is_in_space: if by.rank == Rank::Pointer { by.is_in_space } else { sum.is_in_space },
            is_remote: sum.is_remote || by.is_remote,
            ..sum
        }
    }

    fn minus(self, other: Self) -> Self {
        let number = other.as_number();
        let exact = number.exact.and_then(i64::checked_neg);
        let negated = Self { inputs: number.inputs.negated(), exact, measured_from: None, ..number };
        if other.rank == Rank::Pointer {
            let is_plain = [self, other].iter().all(|side| side.inputs.0 & Inputs::TAKEN == 0 && !side.is_masked);
            let measured_from = match other.root {
                Some(Root::Symbol(_)) if is_plain && self.root == other.root => {
                    return Self { inputs: self.inputs.with(other.inputs.0 | Inputs::LOWERED), ..Self::NUMBER };
                }
                Some(Root::Symbol(variable)) if is_plain => Some(variable),
                _ => None,
            };
            return Self { inputs: self.mixed(negated).inputs.with(Inputs::DISTANCE), measured_from, ..Self::NUMBER };
        }
        self.plus(negated)
    }

    fn mixed(self, other: Self) -> Self {
        let inputs = self.as_number().inputs.with(other.as_number().inputs.0);
        Self { inputs, measured_from: self.measured_with(other), ..Self::NUMBER }
    }

    fn times(self, other: Self) -> Self {
        let (a, b) = (self.as_number(), other.as_number());
        let inputs = a.mixed(b).inputs;
        let is_negative = [a, b].iter().any(|factor| factor.exact.is_some_and(i64::is_negative));
        Self {
            inputs: if is_negative { inputs.negated() } else { inputs },
            measured_from: a.measured_with(b).filter(|_| !is_negative),
            zeros: (a.zeros + b.zeros).min(MAX_ZEROS),
            ..Self::NUMBER
        }
    }

    /// `and`, `or` or `xor`, which on two numbers leaves `zeros` of their trailing zeros.
    fn masked(self, other: Self, zeros: fn(u32, u32) -> u32) -> Self {
        let zeros = if self.rank.max(other.rank) == Rank::Number { zeros(self.zeros, other.zeros) } else { 0 };
        let sum = self.plus(other);
        Self { is_masked: sum.rank != Rank::Number, exact: None, zeros, ..sum }
    }

    /// One or the other. A null pointer takes the root of whatever it is merged with.
    fn or(self, other: Self) -> Self {
        let (mut merged, lesser) = self.ranked(other);
        if merged.root != lesser.root && !lesser.is_null() {
            merged = merged.without_root();
        }
        Self {
            inputs: merged.inputs.with(lesser.inputs.0),
            root_inputs: merged.root_inputs | lesser.root_inputs,
            measured_from: match merged.measured_from == lesser.measured_from {
                true => merged.measured_from,
                false => merged.measured_with(lesser),
            },
            is_masked: merged.is_masked || lesser.is_masked,
            may_be_null: merged.may_be_null || lesser.may_be_null || merged.may_be_pointer() && lesser.is_null(),
            is_in_space: merged.is_in_space || lesser.is_in_space,
            is_remote: merged.is_remote || lesser.is_remote,
            exact: merged.exact.filter(|_| merged.root == lesser.root && merged.exact == lesser.exact),
            zeros: merged.zeros.min(lesser.zeros),
            ..merged
        }
    }
}

/// The facts of a function's values.
pub(crate) struct Provenance {
    /// `None` for a value that is undefined, or not yet reached.
    facts: Vec<Option<Fact>>,
    /// The merges that are roots of their own.
    chosen: FxHashSet<Value>,
    /// Those that lost their root for want of being one.
    wanting: FxHashSet<Value>,
}

/// Each round can only find the merges that the roots of the round before run into.
const MAX_ROUNDS: usize = 8;

pub(crate) fn for_each_input(node: &Node, mut visit: impl FnMut(Value)) {
    match *node {
        Node::Add(a, b) | Node::Subtract(a, b) | Node::Multiply(a, b) | Node::Mixed(a, b) => {
            [a, b].into_iter().for_each(visit)
        }
        Node::And(a, b) | Node::Or(a, b) | Node::Xor(a, b) => [a, b].into_iter().for_each(visit),
        Node::Wide { from: of, .. } | Node::Resize { of, .. } | Node::Convert { of, .. } => visit(of),
        Node::Remote(of) | Node::Quotient(of, _) | Node::Remainder(of, _) => visit(of),
        Node::Returned { argument, otherwise, .. } => [argument, otherwise].into_iter().for_each(visit),
        Node::Merge { ref inputs, .. } => inputs.iter().copied().for_each(visit),
        _ => {}
    }
}

impl Provenance {
    pub fn new(values: &Values, cfg: &Cfg, is_kernel: bool) -> Self {
        let mut users: Vec<(Value, Value)> = Vec::new();
        for (user, node) in (0..).zip(&values.nodes) {
            for_each_input(node, |input| users.push((input, Value(user))));
        }
        users.sort_unstable();

        let mut provenance = Self { facts: Vec::new(), chosen: FxHashSet::default(), wanting: FxHashSet::default() };
        for _ in 0..MAX_ROUNDS {
            provenance.settle(values, cfg, is_kernel, &users);
            let is_lost = |value| {
                Some(provenance.fact(value)).is_some_and(|fact| fact.root.is_none() && fact.rank != Rank::Number)
            };
            if provenance.wanting.is_empty() || !values.pointers().any(is_lost) {
                break;
            }
            provenance.chosen.extend(provenance.wanting.drain());
        }
        provenance
    }

    /// Finds all facts afresh. They only ever get weaker, and each can do so only a few times.
    fn settle(&mut self, values: &Values, cfg: &Cfg, is_kernel: bool, users: &[(Value, Value)]) {
        let count = values.nodes.len() as u32;
        self.facts = vec![None; count as usize];
        let mut is_queued = vec![true; count as usize];
        let mut work: std::collections::VecDeque<Value> = (0..count).map(Value).collect();
        while let Some(value) = work.pop_front() {
            is_queued[value.0 as usize] = false;
            let new = match values.node(value) {
                Node::Merge { inputs, by } => self.merge(value, inputs, by, values, cfg),
                _ => self.derive(value, values, is_kernel),
            };
            let Some(new) = new else { continue };
            let old = &mut self.facts[value.0 as usize];
            let new = Some(old.map_or(new, |old| old.or(new)));
            if std::mem::replace(old, new) != new {
                let first = users.partition_point(|&(input, _)| input < value);
                for &(_, user) in users[first..].iter().take_while(|&&(input, _)| input == value) {
                    if !std::mem::replace(&mut is_queued[user.0 as usize], true) {
                        work.push_back(user);
                    }
                }
            }
        }
    }

    fn merge(&mut self, value: Value, inputs: &[Value], by: &Choice, values: &Values, cfg: &Cfg) -> Option<Fact> {
        let facts = || inputs.iter().filter_map(|&input| self.facts[input.0 as usize]);
        let can_be_followed = |fact: Fact| fact.is_null() || fact.root.is_some_and(|root| root != Root::Driver);
        let can_choose =
            facts().all(can_be_followed) && !facts().all(Fact::is_null) && !matches!(by, Choice::Comparison);
        if can_choose && self.chosen.contains(&value) {
            return facts().map(|fact| Fact { root: Some(Root::Chosen(value)), ..fact }).reduce(Fact::or);
        }
        let mut merged = facts().reduce(Fact::or)?;
        // Unless the root is found first on every way here, the value may stem from an earlier time round a loop, and
        // the checks know only the latest.
        if let (Some(found), &Choice::Way { block, .. }) = (merged.root.and_then(|root| root.block(values, cfg)), by)
            && (found == block || !cfg.dominates(found, block))
        {
            merged = merged.without_root();
        }
        if can_choose && merged.root.is_none() {
            self.wanting.insert(value);
        }
        Some(merged)
    }

    pub fn fact(&self, value: Value) -> Fact {
        self.facts[value.0 as usize].unwrap_or(Fact::UNKNOWN)
    }

    /// What is known of the function's result, if that is derived from one of its parameters on every way out.
    pub fn result(&self, values: &Values) -> Option<Fact> {
        let result = values.returned.iter().map(|&value| self.fact(value)).reduce(Fact::or);
        result.filter(|result| matches!(result.root, Some(Root::Parameter(_))))
    }

    fn derive(&self, value: Value, values: &Values, is_kernel: bool) -> Option<Fact> {
        let of = |value: Value| self.facts[value.0 as usize];
        Some(match *values.node(value) {
            Node::Undefined | Node::Merge { .. } => return None,
            Node::Unknown => Fact::UNKNOWN,
            Node::Number | Node::Dimension(_) => Fact::NUMBER,
            Node::NarrowParameter(_) if !is_kernel => Fact { inputs: Inputs(Inputs::CALL), ..Fact::NUMBER },
            Node::Given | Node::NarrowParameter(_) => Fact { inputs: Inputs(Inputs::GIVEN), ..Fact::NUMBER },
            Node::Received(channel) => Fact { inputs: Inputs(Inputs::of(channel)), ..Fact::NUMBER },
            Node::Constant(constant) => {
                let inputs = Inputs(if constant < 0 { Inputs::LOWERED } else { 0 });
                Fact { inputs, exact: Some(constant), zeros: constant.trailing_zeros().min(MAX_ZEROS), ..Fact::NUMBER }
            }
            Node::Symbol(index) => {
                let object = &values.objects[index as usize];
                let is_in_space = object.space != StateSpace::Global;
                let fact = Fact { is_in_space, ..Fact::rooted(Root::Symbol(index), Rank::Pointer, Inputs::SYMBOL) };
                if object.kind.is_some() { fact } else { fact.without_root() }
            }
            Node::Parameter { field, is_pointer } => {
                let rank = if is_pointer { Rank::Pointer } else { Rank::Perhaps };
                Fact::rooted(Root::Parameter(field), rank, if is_kernel { 0 } else { Inputs::CALL })
            }
            Node::Wide { from, .. } => {
                let from = of(from).unwrap_or(Fact::NUMBER).as_number().inputs;
                Fact { is_masked: from.is_distance(), ..Fact::rooted(Root::Loaded(value), Rank::Perhaps, from.0) }
            }
            Node::Driver => Fact::rooted(Root::Driver, Rank::Pointer, 0),
            Node::Add(a, b) => of(a)?.plus(of(b)?),
            Node::Subtract(a, b) => of(a)?.minus(of(b)?),
            Node::Multiply(a, b) => of(a)?.times(of(b)?),
            Node::Mixed(a, b) => of(a)?.mixed(of(b)?),
            Node::Quotient(a, _) | Node::Remainder(a, _) => of(a)?.mixed(Fact::NUMBER),
            Node::And(a, b) => {
                let (a, b) = (of(a)?, of(b)?);
                let is_small = |value: Value| matches!(values.node(value), Node::Constant(0..0x1_0000));
                let mut is_index = false;
                for_each_input(values.node(value), |input| is_index |= is_small(input));
                let zeros = a.as_number().zeros.max(b.as_number().zeros);
                // So few bits of an address are an index, unless they are a distance within shared memory.
                let inputs =
                    Some(a.mixed(b).inputs).filter(|inputs| inputs.0 & Inputs::SYMBOL != 0).unwrap_or_default();
                if is_index {
                    Fact { zeros, inputs, measured_from: a.measured_with(b), ..Fact::NUMBER }
                } else {
                    a.masked(b, u32::max)
                }
            }
            Node::Or(a, b) => {
                // LLVM spells an addition as `or` where it knows those bits to be clear.
                let (address, bits) = of(a)?.ranked(of(b)?);
                let clear = match address.root {
                    Some(Root::Symbol(index)) => values.objects[index as usize].alignment.min(1 << address.zeros),
                    _ => 0,
                };
                let is_sum = bits.rank == Rank::Number && bits.exact.is_some_and(|bits| (bits as u64) < clear);
                if is_sum { address.plus(bits) } else { address.masked(bits, u32::min) }
            }
            Node::Xor(a, b) => {
                let (a, b) = (of(a)?, of(b)?);
                let fact = a.masked(b, u32::min);
                let both = [a, b].iter().all(|side| side.as_number().inputs.0 & Inputs::DISTANCE != 0);
                Fact { inputs: fact.inputs.with(if both { Inputs::DISTANCE } else { 0 }), ..fact }
            }
            Node::Resize { of: from, to_bytes } => {
                let from = of(from)?;
                let keeps_root = to_bytes >= if from.rank == Rank::Pointer { 4 } else { 8 };
                let fact = if keeps_root { from } else { from.as_number() };
                // Only a small number is the same whatever the widths and signs.
                Fact { exact: fact.exact.filter(|exact| fact.root.is_some() || (0..128).contains(exact)), ..fact }
            }
            Node::Convert { of: from, to_generic } => {
                let from = of(from)?;
                let pointer = Fact {
                    rank: Rank::Pointer,
                    root_inputs: from.root_inputs | Inputs::ADDED,
                    is_in_space: !to_generic,
                    ..from
                };
                if from.root.is_some() { pointer } else { pointer.without_root() }
            }
            Node::Returned { argument, ref by, otherwise, .. } => match of(argument)? {
                argument @ Fact { root: Some(_), .. } => argument.changed(**by),
                _ => of(otherwise)?,
            },
            Node::Remote(from) => Fact { is_remote: true, exact: None, ..of(from)? },
            Node::Allocated(_) => {
                Fact { is_in_space: true, ..Fact::rooted(Root::Chosen(value), Rank::Pointer, Inputs::SYMBOL) }
            }
        })
    }
}
