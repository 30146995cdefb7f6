//! Unknown integers, facts about them, and what follows from those.
//!
//! An atom stands for one number in one thread: an index, a quotient, the count of a loop's rounds so far. Its range
//! holds whenever the code that made it has run. All else that is known of it is a [`Fact`] on the paths through that
//! code, so a thread that went another way is not held to it.

use super::eliminate::{Refuted, System};
use super::form::{Atom, Form};

const MAX_MAGNITUDE: u128 = 1 << 65;

/// A set of atoms by their low bits, so that it may hold too many. It only decides which facts are worth a look.
pub(super) type Mentions = u128;

/// A formula, by index. What is known at a place is one too: a chain of conjunctions that leads back to `TRUE`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fact(u32);

impl Fact {
    pub const TRUE: Self = Self(0);
    pub const FALSE: Self = Self(1);
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Relation {
    AtMostZero,
    Zero,
    NotZero,
}

#[derive(Clone, Copy)]
enum Node {
    Literal,
    /// With the index of a form.
    Holds(Relation, u32),
    Both(Fact, Fact),
    Either(Fact, Fact),
    /// It matters only to questions about the atoms that it is listed as mentioning.
    Definition(Fact),
}

#[derive(Default)]
pub(super) struct Knowledge {
    /// The range of each atom, and what it was made of.
    atoms: Vec<((i128, i128), Mentions)>,
    nodes: Vec<(Node, Mentions)>,
    forms: Vec<Form>,
    /// The work that is left, in units of some 10 ns. With none, nothing more is proved.
    pub budget: i64,
    /// How many alternatives a question may be split on.
    pub splits: usize,
    /// Of the current question: whether it gets only a first look, what it assumes, and the alternatives that it has been split on.
    is_shallow: bool,
    assumed: Vec<Fact>,
    split: Vec<Fact>,
    leaves: Vec<Fact>,
    stack: Vec<Fact>,
    system: System,
}

impl Knowledge {
    pub fn reset(&mut self, budget: i64) {
        self.atoms.clear();
        self.forms.clear();
        self.nodes.clear();
        self.nodes.extend([(Node::Literal, 0); 2]);
        self.budget = budget;
    }

    pub fn next_atom(&self) -> Atom {
        self.atoms.len() as Atom
    }

    /// The next atom alone, as a set.
    pub fn next_mention(&self) -> Mentions {
        1 << (self.next_atom() % Mentions::BITS)
    }

    /// A new number in this range, which owes something to `sources`.
    pub fn atom(&mut self, (low, high): (i128, i128), sources: Mentions) -> Option<Form> {
        if low.unsigned_abs().max(high.unsigned_abs()) > MAX_MAGNITUDE {
            return None;
        } else if low >= high {
            return Some(Form::of(low));
        }
        self.atoms.push(((low, high), sources | self.next_mention()));
        Some(Form::atom(self.next_atom() - 1))
    }

    pub fn atom_range(&self, atom: Atom) -> (i128, i128) {
        self.atoms[atom as usize].0
    }

    pub fn range(&self, form: &Form) -> (i128, i128) {
        form.terms().fold((form.offset(), form.offset()), |(least, most), (atom, factor)| {
            let (low, high) = self.atom_range(atom);
            let (low, high) = if factor > 0 { (low, high) } else { (high, low) };
            (least + factor * low, most + factor * high)
        })
    }

    pub fn mentions(&self, form: &Form) -> Mentions {
        form.terms().fold(0, |all, (atom, _)| all | self.atoms[atom as usize].1)
    }

    fn node(&mut self, node: Node, mentions: Mentions) -> Fact {
        self.budget -= 1;
        self.nodes.push((node, mentions));
        Fact(self.nodes.len() as u32 - 1)
    }

    fn mentioned(&self, fact: Fact) -> Mentions {
        self.nodes[fact.0 as usize].1
    }

    /// That `form` stands so to 0. Of a form that was too large to make, nothing is known.
    pub fn relate(&mut self, form: Option<Form>, relation: Relation) -> Fact {
        let Some(form) = form else { return Fact::TRUE };
        match (relation, self.range(&form)) {
            (Relation::AtMostZero, (_, ..=0)) | (Relation::Zero, (0, 0)) => Fact::TRUE,
            (Relation::NotZero, (1.., _) | (_, ..0)) => Fact::TRUE,
            (_, (1.., _)) | (Relation::Zero, (_, ..0)) | (Relation::NotZero, (0, 0)) => Fact::FALSE,
            (Relation::NotZero, (0, _)) => self.less(&Form::of(0), &form),
            (Relation::NotZero, (_, 0)) => self.less(&form, &Form::of(0)),
            _ => {
                self.forms.push(form);
                self.node(Node::Holds(relation, self.forms.len() as u32 - 1), self.mentions(&form))
            }
        }
    }

    pub fn at_most(&mut self, a: &Form, b: &Form) -> Fact {
        self.relate(a.minus(b), Relation::AtMostZero)
    }

    pub fn less(&mut self, a: &Form, b: &Form) -> Fact {
        self.relate(a.minus(b).and_then(|difference| difference.shifted(1)), Relation::AtMostZero)
    }

    pub fn both(&mut self, a: Fact, b: Fact) -> Fact {
        match (a, b) {
            (Fact::FALSE, _) | (_, Fact::FALSE) => Fact::FALSE,
            (Fact::TRUE, other) | (other, Fact::TRUE) => other,
            _ => self.node(Node::Both(a, b), self.mentioned(a) | self.mentioned(b)),
        }
    }

    pub fn either(&mut self, a: Fact, b: Fact) -> Fact {
        match (a, b) {
            (Fact::TRUE, _) | (_, Fact::TRUE) => Fact::TRUE,
            (Fact::FALSE, other) | (other, Fact::FALSE) => other,
            _ => self.node(Node::Either(a, b), self.mentioned(a) | self.mentioned(b)),
        }
    }

    pub fn definition(&mut self, of: Mentions, fact: Fact) -> Fact {
        if fact == Fact::TRUE { fact } else { self.node(Node::Definition(fact), of) }
    }

    /// The chain `known`, with one more link.
    pub fn extended(&mut self, known: Fact, fact: Fact) -> Fact {
        if fact == Fact::TRUE { known } else { self.node(Node::Both(known, fact), 0) }
    }

    fn link(&self, known: Fact) -> (Fact, Fact) {
        if let Node::Both(earlier, fact) = self.nodes[known.0 as usize].0 {
            (earlier, fact)
        } else {
            Default::default()
        }
    }

    /// The chain that two others start with.
    pub fn shared(&mut self, mut a: Fact, mut b: Fact) -> Fact {
        while a != b {
            (a, b) = (a.min(b), self.link(a.max(b)).0);
            self.budget -= 1;
        }
        a
    }

    /// What the chain `known` has added to `earlier`.
    pub fn since(&mut self, earlier: Fact, mut known: Fact) -> Fact {
        let mut added = Fact::TRUE;
        while known > earlier {
            let (before, fact) = self.link(known);
            (known, added) = (before, self.both(fact, added));
        }
        added
    }

    /// The relations that `fact` is a conjunction of.
    pub fn relations(&mut self, fact: Fact) -> impl Iterator<Item = (Relation, &Form)> {
        self.leaves.clear();
        self.open(fact);
        self.leaves.iter().filter_map(|leaf| match self.nodes[leaf.0 as usize].0 {
            Node::Holds(relation, form) => Some((relation, &self.forms[form as usize])),
            _ => None,
        })
    }

    /// Adds the parts of a conjunction to `leaves`, latest first.
    fn open(&mut self, fact: Fact) {
        self.stack.clear();
        self.stack.push(fact);
        while let Some(fact) = self.stack.pop().filter(|_| self.budget > 0) {
            self.budget -= 1;
            match self.nodes[fact.0 as usize].0 {
                Node::Both(a, b) => self.stack.extend([a, b]),
                _ => self.leaves.push(fact),
            }
        }
    }

    /// Whether `low <= form <= high` wherever all of `given` holds.
    pub fn proves_within(&mut self, given: [Fact; 2], form: &Form, (low, high): (i128, i128)) -> bool {
        let (least, most) = self.range(form);
        (low <= least || self.refutes(given, form.shifted(1 - low)))
            && (most <= high || self.refutes(given, Form::of(high + 1).minus(form)))
    }

    /// [`Knowledge::proves_within`], but of a number that may be any of 32 or 64 bits, as a loaded one may, only what
    /// the guards say of it directly is looked at. More seldom helps, and is most of the work.
    pub fn readily_proves_within(&mut self, given: [Fact; 2], form: &Form, range: (i128, i128)) -> bool {
        let is_wild = |(low, high): (i128, i128)| [u32::MAX.into(), u64::MAX.into()].contains(&(high - low));
        self.is_shallow = form.terms().any(|(atom, _)| is_wild(self.atom_range(atom)));
        let is_proved = self.proves_within(given, form, range);
        self.is_shallow = false;
        is_proved
    }

    /// Whether `form <= 0` wherever `known` holds.
    pub fn proves(&mut self, known: Fact, form: &Form) -> bool {
        self.range(form).1 <= 0 || self.refutes([known, Fact::TRUE], Form::of(1).minus(form))
    }

    /// Whether `form <= 0` contradicts `given`.
    fn refutes(&mut self, given: [Fact; 2], form: Option<Form>) -> bool {
        let Some(form) = form else { return false };
        self.assumed.clear();
        self.assumed.extend(given);
        self.split.clear();
        // Most questions are settled by the facts about their own atoms alone.
        self.attempt(&form, false).is_err() || !self.is_shallow && self.refutes_by_cases(&form)
    }

    fn refutes_by_cases(&mut self, form: &Form) -> bool {
        let alternative = match self.attempt(form, true) {
            Err(Refuted) => return true,
            Ok(Some(alternative)) if self.split.len() < self.splits && self.budget > 0 => alternative,
            Ok(_) => return false,
        };
        let cases = match self.nodes[alternative.0 as usize].0 {
            Node::Either(a, b) => [a, b],
            Node::Holds(_, index) => {
                let (not_zero, zero) = (self.forms[index as usize], Form::of(0));
                [self.less(&not_zero, &zero), self.less(&zero, &not_zero)]
            }
            _ => return false,
        };
        self.split.push(alternative);
        let is_refuted = cases.into_iter().all(|case| {
            self.assumed.push(case);
            let is_refuted = self.refutes_by_cases(form);
            self.assumed.pop();
            is_refuted
        });
        self.split.pop();
        is_refuted
    }

    /// Tries to refute `form <= 0` with no more splits, and gives the latest alternative that might help. If it
    /// `spreads`, it also uses facts that bring in new atoms.
    fn attempt(&mut self, form: &Form, spreads: bool) -> Result<Option<Fact>, Refuted> {
        self.leaves.clear();
        (0..self.assumed.len()).rev().for_each(|index| self.open(self.assumed[index]));
        self.system.clear();
        self.system.assume(form, false, |atom| self.atoms[atom as usize].0)?;
        let (mut relevant, mut before, mut alternative) = (self.mentions(form), 0, None);
        while std::mem::replace(&mut before, relevant) != relevant && self.budget > 0 {
            let mut index = 0;
            while let Some(&leaf) = self.leaves.get(index) {
                let (node, mentions) = self.nodes[leaf.0 as usize];
                index += 1;
                match node {
                    _ if leaf == Fact::FALSE => return Err(Refuted),
                    _ if mentions & relevant == 0 => continue,
                    Node::Definition(fact) => self.open(fact),
                    Node::Either(..) | Node::Holds(Relation::NotZero, _) if !self.split.contains(&leaf) => {
                        alternative = alternative.max(Some(leaf));
                    }
                    Node::Holds(relation, form)
                        if relation != Relation::NotZero && (spreads || mentions & !relevant == 0) =>
                    {
                        relevant |= mentions;
                        let form = &self.forms[form as usize];
                        self.system.assume(form, relation == Relation::Zero, |atom| self.atoms[atom as usize].0)?;
                    }
                    _ => {}
                }
                self.leaves[index - 1] = Fact::TRUE;
            }
        }
        let outcome = self.system.solve();
        self.budget -= 20 + 10 * self.system.work as i64;
        outcome.map(|()| alternative)
    }
}
