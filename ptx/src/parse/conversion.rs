//! The modifiers that ptxas demands of a `cvt` between two scalar types, and those that it refuses.

use crate::Type;
use crate::op::{Convert, Rounding};

/// What is wrong with it, if it is such a conversion.
pub(super) fn objection(convert: Convert) -> Option<&'static str> {
    let is_special = convert.saturates_to_finite || convert.relu || convert.rounding == Some(Rounding::NearestAway);
    if is_special || (convert.to.count, convert.from.count) != (1, 1) {
        return None;
    }
    let (to, from, rounding) = (convert.to.ty()?, convert.from.ty()?, convert.rounding.map(|_| convert.is_integral));
    let has = |ty| to == ty || from == ty;
    let (to_integer, is_optional) = match (to.is_integer(), from.is_integer()) {
        (true, true) => (None, true),
        (true, false) => (Some(true), false),
        (false, true) => (Some(false), false),
        _ if to == from => (Some(true), true),
        _ if to.size() < from.size() => (Some(false), false),
        _ => (has(Type::Bf16).then_some(false), true),
    };
    let holds_all = if to.is_signed() == from.is_signed() {
        to.size() >= from.size()
    } else {
        to.is_signed() && to.size() > from.size()
    };
    match to_integer {
        _ if convert.flushes && !has(Type::F32) => Some("takes no `.ftz`, since neither type is `.f32`"),
        _ if convert.saturates && (has(Type::Bf16) || to.is_integer() && from.is_integer() && holds_all) => {
            Some("takes no `.sat`")
        }
        _ if rounding == to_integer || rounding.is_none() && is_optional => None,
        None => Some("takes no rounding modifier"),
        Some(true) => Some("rounds by one of `.rni`, `.rzi`, `.rmi` and `.rpi`"),
        Some(false) => Some("rounds by one of `.rn`, `.rz`, `.rm` and `.rp`"),
    }
}
