//! The types of values inside a register. Conversions and matrix instructions name more of them than a variable can have.

use crate::Type;
use crate::types::spelled;

spelled! {
    /// The type of one value, which may share its register with others.
    Element {
        B1 "b1" U2 "u2" U4 "u4" U8 "u8" U16 "u16" U32 "u32" U64 "u64"
        S2 "s2" S4 "s4" S8 "s8" S16 "s16" S32 "s32" S64 "s64"
        E2m1 "e2m1" E2m3 "e2m3" E3m2 "e3m2" E4m3 "e4m3" E5m2 "e5m2" Ue4m3 "ue4m3" Ue8m0 "ue8m0"
        F16 "f16" Bf16 "bf16" Tf32 "tf32" F32 "f32" F64 "f64"
    }
}

impl Element {
    /// The bits that it takes in a register or in memory, padding included.
    pub fn bits(self) -> u32 {
        use Element::*;
        match self {
            B1 => 1,
            U2 | S2 => 2,
            U4 | S4 | E2m1 => 4,
            U8 | S8 | E2m3 | E3m2 | E4m3 | E5m2 | Ue4m3 | Ue8m0 => 8,
            U16 | S16 | F16 | Bf16 => 16,
            U32 | S32 | Tf32 | F32 => 32,
            U64 | S64 | F64 => 64,
        }
    }

    /// Whether it is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::S2 | Self::S4 | Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    /// Whether it is an integer or a bit.
    pub fn is_integer(self) -> bool {
        self.is_signed()
            || matches!(self, Self::B1 | Self::U2 | Self::U4 | Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }
}

/// The values of one register: `.f32`, or `.e4m3x2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Packed {
    /// The type of each.
    pub element: Element,
    /// 1, 2 or 4.
    pub count: u8,
}

impl Packed {
    pub(super) fn from_name(name: &str) -> Option<Self> {
        let packed = [("x2", 2), ("x4", 4)].into_iter().find_map(|(end, count)| Some((name.strip_suffix(end)?, count)));
        let (element, count) = packed.unwrap_or((name, 1));
        Some(Self { element: Element::from_name(element)?, count })
    }

    /// The fundamental type of the same name, if there is one.
    pub fn ty(self) -> Option<Type> {
        match (self.element, self.count) {
            (element, 1) => Type::from_name(element.name()),
            (Element::F16, 2) => Some(Type::F16x2),
            (Element::Bf16, 2) => Some(Type::Bf16x2),
            _ => None,
        }
    }
}
