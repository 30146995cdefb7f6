//! A function's link in the [chain of live objects](ptxsan_abi::check::live), and the lookups in that chain.

use ptxsan_abi::check::Origin;
use ptxsan_abi::check::live::{Chain, Entry, Link};
use ptxsan_ptx::{Instruction, Operand, StateSpace, Type};

use super::builder::{at, symbol};
use super::context::CHAIN;
use super::{Convention, Emitter};
use crate::plan::{Listing, Live};
use crate::runtime;

const LINK: &str = "__ptxsan_live";

fn end(chain: Chain) -> Operand {
    Operand::int(chain.0 as i64)
}

impl Emitter<'_> {
    /// The chain that starts with this function's objects.
    pub(super) fn chain(&mut self) -> Operand {
        match (&self.plan.live, &self.link) {
            (Live::Unknown, _) => end(Chain::OPEN),
            (Live::Nothing, _) => end(Chain::CLOSED),
            (_, Some(link)) => link.clone(),
            (Live::Listed(listing), None) if listing.objects.is_empty() && !listing.is_partial => self.callers(listing),
            (Live::Listed(listing), None) => {
                let link = self.in_prologue(|emitter| emitter.write_link(listing));
                self.link.insert(link).clone()
            }
        }
    }

    pub(super) fn chained_call(&mut self, instruction: &Instruction, callee: &str) {
        let pointer = instruction.as_call().filter(|call| call.name().is_none()).map(|call| call.callee.clone());
        self.redirect(instruction, callee, None, |emitter, own| {
            [emitter.chain()].into_iter().chain(pointer).chain(own.iter().cloned()).collect()
        });
    }

    fn callers(&mut self, listing: &Listing) -> Operand {
        if matches!(self.convention, Convention::Extended | Convention::Chained) {
            self.load_param(CHAIN, 0)
        } else {
            end(listing.end)
        }
    }

    fn write_link(&mut self, listing: &Listing) -> Operand {
        let size = size_of::<Link>() + listing.objects.len() * size_of::<Entry>();
        let variable = self.code.local(LINK, size as u64);
        self.code.lines.push(variable);
        let counts = listing.objects.len() as i64 | i64::from(listing.is_partial) << 32;
        let mut pairs = vec![[self.callers(listing), Operand::int(counts)]];
        for (object, index) in &listing.objects {
            pairs.push([self.address_of(object, None, 8), self.origin_of(object, *index)]);
        }
        for (index, pair) in (0..).zip(pairs) {
            let place = at(LINK, index * size_of::<Entry>() as u64);
            self.code.guarded(None, "st.local.v2.u64", [place, Operand::Vector(pair.into())]);
        }
        let link = self.code.compute(Type::U64, "mov", [symbol(LINK)]);
        self.make_generic(link, StateSpace::Local)
    }

    /// The base and origin with which to check `size` bytes at a generic address that may be in any space.
    pub(super) fn resolve(&mut self, address: &Operand, size: u64, [base, origin]: [Operand; 2]) -> [Operand; 2] {
        match self.plan.live {
            Live::Unknown => [base, origin],
            Live::Nothing => {
                let is_local = Operand::Register(self.code.scratch(Type::Pred));
                self.code.guarded(None, "isspacep.local", [is_local.clone(), address.clone()]);
                [
                    base,
                    self.code.compute(Type::U64, "selp", [Operand::int(Origin::RETURNED.0 as i64), origin, is_local]),
                ]
            }
            Live::Listed(_) => {
                let found = [(); 2].map(|()| self.code.scratch(Type::U64));
                let arguments = vec![address.clone(), Operand::int(size as i64), base, origin, self.chain()];
                self.call_for_pair(runtime::RESOLVE, arguments, found);
                found.map(Operand::Register)
            }
        }
    }
}
