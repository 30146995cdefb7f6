//! PTX's fundamental types and state spaces.

/// Declares an enum whose variants are spelled as PTX spells them, less the dot.
macro_rules! spelled {
    ($(#[$doc:meta])* $enum:ident { $($variant:ident $text:literal)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $enum {
            $(#[doc = concat!("`.", $text, "`")] $variant,)*
        }

        impl $enum {
            /// The variant with this spelling, which has no leading dot.
            #[inline]
            pub fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($text => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// Its spelling, with no leading dot.
            #[inline]
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }
        }
    };
}
pub(crate) use spelled;

spelled! {
    /// A type that a variable, a register or a memory access can have.
    Type {
        B8 "b8" B16 "b16" B32 "b32" B64 "b64" B128 "b128"
        U8 "u8" U16 "u16" U32 "u32" U64 "u64"
        S8 "s8" S16 "s16" S32 "s32" S64 "s64"
        F16 "f16" F16x2 "f16x2" Bf16 "bf16" Bf16x2 "bf16x2" F32 "f32" F64 "f64"
        Pred "pred" TexRef "texref" SamplerRef "samplerref" SurfRef "surfref"
    }
}

spelled! {
    /// A state space.
    StateSpace { Reg "reg" Param "param" Global "global" Shared "shared" Local "local" Const "const" Tex "tex" }
}

impl Type {
    /// Its size in bytes. A predicate counts as 1, and an opaque type as its 8-byte handle.
    #[inline]
    pub fn size(self) -> u64 {
        use Type::*;
        match self {
            B8 | U8 | S8 | Pred => 1,
            B16 | U16 | S16 | F16 | Bf16 => 2,
            B32 | U32 | S32 | F16x2 | Bf16x2 | F32 => 4,
            B64 | U64 | S64 | F64 | TexRef | SamplerRef | SurfRef => 8,
            B128 => 16,
        }
    }

    /// Whether it is a bit, unsigned or signed type.
    pub fn is_integer(self) -> bool {
        use Type::*;
        matches!(self, B8 | B16 | B32 | B64 | B128 | U8 | U16 | U32 | U64 | S8 | S16 | S32 | S64)
    }

    /// Whether it is a signed integer type.
    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self, Self::S8 | Self::S16 | Self::S32 | Self::S64)
    }

    /// Whether it is a floating-point type, packed or not.
    pub fn is_float(self) -> bool {
        use Type::*;
        matches!(self, F16 | F16x2 | Bf16 | Bf16x2 | F32 | F64)
    }

    /// Whether it stands for a texture, sampler or surface.
    pub fn is_opaque(self) -> bool {
        matches!(self, Self::TexRef | Self::SamplerRef | Self::SurfRef)
    }
}
