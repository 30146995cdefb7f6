//! Places a module's variables, packed as a GPU packs them, and writes their initializers.

use ptxsan_ptx::{self as ptx, Initial, InitialAddress, Linkage, Name, StateSpace};
use rustc_hash::FxHashMap;

use super::lower::literal;
use super::memory::CONST_BANK_SIZE;
use super::program::{Program, Scope, Symbol};
use super::{AddressSpace, LoadError, Storage, Variable};

/// Blocks of variables start and end on this, as allocations do.
const BLOCK_ALIGNMENT: u64 = 256;

/// Defines the symbols of `declared` in `program`, and gives those that the host can look up.
pub fn place(
    program: &mut Program,
    declared: &[(Scope, ptx::Variable)],
    memory: &AddressSpace,
    allocate: &mut dyn FnMut(Storage, u64, u64) -> Option<u64>,
) -> Result<FxHashMap<Name, Variable>, LoadError> {
    for (scope, variable) in declared.iter().filter(|(_, variable)| variable.space == StateSpace::Shared) {
        if variable.linkage != Linkage::Extern || scope.is_some() || program.symbol(None, &variable.name).is_none() {
            program.define(*scope, &variable.name, Symbol::Shared(program.shared.len()));
            program.shared.push(variable.clone());
        }
    }
    let mut placed = Vec::new();
    for storage in [Storage::Global, Storage::Const, Storage::Managed] {
        let (mut size, mut alignment, mut members) = (0u64, BLOCK_ALIGNMENT, Vec::new());
        for (scope, variable) in declared.iter().filter(|(_, variable)| storage_of(variable) == Some(storage)) {
            let offset = size.checked_next_multiple_of(variable.alignment()).ok_or(LoadError::OutOfMemory)?;
            size = offset.checked_add(variable.size()).ok_or(LoadError::OutOfMemory)?;
            alignment = alignment.max(variable.alignment());
            if storage == Storage::Const && size > CONST_BANK_SIZE {
                return Err(invalid(variable, "does not fit in the 64 KiB of constant memory"));
            }
            members.push((*scope, variable, offset));
        }
        if members.is_empty() {
            continue;
        }
        let size =
            if storage == Storage::Const { CONST_BANK_SIZE } else { size.max(1).next_multiple_of(BLOCK_ALIGNMENT) };
        let base = allocate(storage, size, alignment).ok_or(LoadError::OutOfMemory)?;
        if storage == Storage::Const {
            program.const_bank = Some((base, memory.translate(base, size).ok_or(LoadError::OutOfMemory)?));
        }
        for (scope, variable, offset) in members {
            let address = base + offset;
            let symbol = if storage == Storage::Const { Symbol::Const(offset) } else { Symbol::Global(address) };
            program.define(scope, &variable.name, symbol);
            placed.push((scope, variable, Variable { address, size: variable.size(), storage }));
        }
    }
    for &(scope, variable, Variable { address, .. }) in &placed {
        let bytes = initial_bytes(program, scope, variable)?;
        if !bytes.is_empty() {
            memory.write(address, &bytes).ok_or(LoadError::OutOfMemory)?;
        }
    }
    let visible = placed.into_iter().filter(|(scope, ..)| scope.is_none());
    Ok(visible.map(|(_, variable, placed)| (variable.name.clone(), placed)).collect())
}

fn storage_of(variable: &ptx::Variable) -> Option<Storage> {
    match variable.space {
        _ if variable.linkage == Linkage::Extern || variable.ty.is_opaque() => None,
        StateSpace::Const => Some(Storage::Const),
        StateSpace::Global if variable.attribute.as_ref().is_some_and(|words| words.contains("managed")) => {
            Some(Storage::Managed)
        }
        StateSpace::Global => Some(Storage::Global),
        _ => None,
    }
}

fn invalid(variable: &ptx::Variable, problem: &str) -> LoadError {
    LoadError::Invalid(format!("line {}: `{}` {problem}", variable.line.0, variable.name))
}

fn initial_bytes(program: &Program, scope: Scope, variable: &ptx::Variable) -> Result<Vec<u8>, LoadError> {
    let mut bytes = Vec::new();
    for initial in variable.initializer.iter().flatten() {
        let bits = match initial {
            Initial::Constant(constant) => literal(*constant, variable.ty),
            Initial::Address(address) => address_bits(program, scope, address).ok_or_else(|| {
                invalid(variable, &format!("is initialized with `{}`, which has no fixed address", address.symbol))
            })?,
            Initial::Field(_) => return Err(invalid(variable, "has no fields")),
        };
        bytes.extend(&u128::from(bits).to_le_bytes()[..variable.ty.size() as usize]);
    }
    if bytes.len() as u64 > variable.size() {
        return Err(invalid(variable, "is smaller than its initializer"));
    }
    Ok(bytes)
}

fn address_bits(program: &Program, scope: Scope, initial: &InitialAddress) -> Option<u64> {
    let address = match program.symbol(scope, &initial.symbol)? {
        Symbol::Function(index) => program.address_of(index).into(),
        Symbol::Global(address) => address,
        Symbol::Const(offset) if initial.generic => program.const_bank.as_ref()?.0 + offset,
        Symbol::Const(offset) => offset,
        Symbol::Shared(_) => return None,
    };
    let address = address.wrapping_add_signed(initial.offset);
    Some(initial.mask.map_or(address, |mask| (address & mask).unbounded_shr(mask.trailing_zeros())))
}
