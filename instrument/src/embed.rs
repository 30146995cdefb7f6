//! The site table as variables of the module, and back.

use ptxsan_abi::control::VARIABLE_ALIGNMENT;
use ptxsan_ptx::{Constant, Initial, InitialAddress, Item, Linkage, Module, StateSpace, Type, Variable};

use crate::{ADDRESSES_SYMBOL, Error, SiteTable, TABLE_SYMBOL};

/// The length of an array of ours that holds so many `u64`s.
pub(crate) fn padded(words: usize) -> u64 {
    (words as u64).next_multiple_of(VARIABLE_ALIGNMENT / 8)
}

fn array(name: &str, words: Vec<Initial>) -> Item {
    Item::Variable(Variable {
        linkage: Linkage::Visible,
        align: Some(VARIABLE_ALIGNMENT),
        dimensions: vec![padded(words.len())],
        initializer: Some(words),
        ..Variable::scalar(StateSpace::Global, Type::U64, name.into())
    })
}

fn address(symbol: &str) -> Initial {
    Initial::Address(Box::new(InitialAddress { symbol: symbol.into(), offset: 0, generic: true, mask: None }))
}

pub(crate) fn write(module: &mut Module, table: &SiteTable) {
    let mut bytes = table.encode();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    let words = bytes.as_chunks().0.iter().map(|&word| Initial::Constant(Constant::Int(i64::from_le_bytes(word))));
    module.items.push(array(TABLE_SYMBOL, words.collect()));

    if !table.variables.is_empty() {
        module.items.push(array(ADDRESSES_SYMBOL, table.variable_symbols().map(|it| address(&it.name)).collect()));
    }
}

/// The table of a module that is instrumented already.
pub(crate) fn read(module: &Module) -> Option<Result<SiteTable, Error>> {
    let variable = module.variables().find(|variable| variable.name == TABLE_SYMBOL)?;
    let bytes = variable.initializer.iter().flatten().flat_map(|word| match word {
        Initial::Constant(Constant::Int(word)) => word.to_le_bytes(),
        _ => [0; 8],
    });
    Some(SiteTable::decode(&bytes.collect::<Vec<u8>>()))
}
