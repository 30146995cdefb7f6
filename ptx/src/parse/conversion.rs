//! The modifiers that ptxas demands of a `cvt` between two scalar types, and those that it refuses.

use crate::{Instruction, Type};

fn is_signed(ty: Type) -> bool {
    ty.name().starts_with('s')
}

/// What is wrong with the instruction, if it is such a conversion.
pub(super) fn objection(instruction: &Instruction) -> Option<&'static str> {
    let (mut types, mut rounding) = (Vec::new(), None);
    for modifier in instruction.modifiers() {
        match modifier {
            "rn" | "rz" | "rm" | "rp" => rounding = Some(false),
            "rni" | "rzi" | "rmi" | "rpi" => rounding = Some(true),
            "ftz" | "sat" => {}
            "u8" | "u16" | "u32" | "u64" | "s8" | "s16" | "s32" | "s64" | "f16" | "bf16" | "f32" | "f64" => {
                types.push(Type::from_name(modifier)?);
            }
            _ => return None,
        }
    }
    let [to, from] = types[..] else { return None };
    let has = |name| [to, from].iter().any(|ty| ty.name() == name);
    let (to_integer, is_optional) = match (to.is_integer(), from.is_integer()) {
        (true, true) => (None, true),
        (true, false) => (Some(true), false),
        (false, true) => (Some(false), false),
        _ if to == from => (Some(true), true),
        _ if to.size() < from.size() => (Some(false), false),
        _ => (has("bf16").then_some(false), true),
    };
    let holds_all = if is_signed(to) == is_signed(from) {
        to.size() >= from.size()
    } else {
        is_signed(to) && to.size() > from.size()
    };
    match to_integer {
        _ if instruction.has("ftz") && !has("f32") => Some("takes no `.ftz`, since neither type is `.f32`"),
        _ if instruction.has("sat") && (has("bf16") || to.is_integer() && from.is_integer() && holds_all) => {
            Some("takes no `.sat`")
        }
        _ if rounding == to_integer || rounding.is_none() && is_optional => None,
        None => Some("takes no rounding modifier"),
        Some(true) => Some("rounds by one of `.rni`, `.rzi`, `.rmi` and `.rpi`"),
        Some(false) => Some("rounds by one of `.rn`, `.rz`, `.rm` and `.rp`"),
    }
}
