//! Which results may reach a condition.
//!
//! A thread that tests an atomic's result may know from it that others are done. One that only stores it, or indexes by it,
//! goes on whichever thread came first.

use parking_lot::RwLock;
use ptxsan_ptx::op::Space;
use ptxsan_ptx::{Body, Instruction, Op, Operand, Reg, Type};
use rustc_hash::{FxHashMap, FxHashSet};

/// What becomes of a value in its function.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    #[default]
    Untested,
    Returned,
    Tested,
}

/// Those of one function's registers.
#[derive(Default)]
pub struct Uses(FxHashMap<Reg, Use>);

/// By their lines, those of the results of a module's calls.
#[derive(Default)]
pub struct CallUses(RwLock<FxHashMap<u32, Use>>);

impl Uses {
    pub fn of(body: &Body) -> Self {
        let (mut sources, mut addresses) = (FxHashMap::<Reg, Vec<Reg>>::default(), FxHashSet::default());
        let (mut pending, mut parameters) = (Vec::new(), Vec::new());
        for it in body.instructions() {
            let mut read = Vec::new();
            for operand in it.sources() {
                match operand {
                    Operand::Address(..) => operand.for_each_register(&mut |reg| _ = addresses.insert(reg)),
                    _ => operand.for_each_register(&mut |reg| read.push(reg)),
                }
            }
            let mut how = Use::Untested;
            match it.op() {
                Op::Store(access) if access.space == Space::Param => parameters.extend(&read),
                // Its own block may test it there.
                Op::Store(access) if access.space != Space::Global => how = Use::Tested,
                Op::Call => {
                    read.append(&mut parameters);
                    how = Use::Tested;
                }
                Op::Return => pending.extend(parameters.drain(..).map(|reg| (reg, Use::Returned))),
                _ => {}
            }
            it.for_each_written(|reg| {
                let register = &body.registers[reg.0 as usize];
                how = if register.ty == Type::Pred { Use::Tested } else { how };
                pending.extend(register.is_parameter.then_some((reg, Use::Returned)));
                sources.entry(reg).or_default().extend(&read);
            });
            pending.extend(read.into_iter().map(|reg| (reg, how)).filter(|_| how != Use::Untested));
        }
        let mut uses = FxHashMap::<Reg, Use>::default();
        while let Some((reg, how)) = pending.pop() {
            let known = uses.entry(reg).or_default();
            // A bounds check tests an address, which says nothing of the index in it.
            if std::mem::replace(known, how.max(*known)) < how && !addresses.contains(&reg) {
                pending.extend(sources.get(&reg).into_iter().flatten().map(|&source| (source, how)));
            }
        }
        Self(uses)
    }

    pub fn of_result(&self, it: &Instruction) -> Use {
        let mut how = Use::Untested;
        it.for_each_written(|reg| how = how.max(self.0.get(&reg).copied().unwrap_or_default()));
        how
    }
}

impl CallUses {
    /// A call's results are its own, and the parameters that are loaded before the next call.
    pub fn add(&self, body: &Body, uses: &Uses) {
        let (mut all, mut call) = (self.0.write(), None);
        for it in body.instructions() {
            match it.op() {
                Op::Call => call = Some(it.line.0),
                Op::Load(access) if access.space == Space::Param => {}
                _ => continue,
            }
            if let Some(known) = call.map(|line| all.entry(line).or_default()) {
                *known = uses.of_result(it).max(*known);
            }
        }
    }

    /// `calls` has the lines of the calls that are under way, innermost first.
    #[inline]
    pub fn is_tested(&self, own: Use, calls: &[u32]) -> bool {
        let of_call = |line| self.0.read().get(line).copied().unwrap_or(Use::Tested);
        [own].into_iter().chain(calls.iter().map(of_call)).find(|&how| how != Use::Returned) == Some(Use::Tested)
    }
}
