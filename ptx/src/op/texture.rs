//! Textures and surfaces.

use super::Op;
use super::modifiers::Modifiers;
use crate::Type;
use crate::types::spelled;

spelled! {
    /// The shape of a texture or a surface.
    Geometry { D1 "1d" D2 "2d" D3 "3d" Layered1 "a1d" Layered2 "a2d" Cube "cube" LayeredCube "acube" }
}

impl Geometry {
    /// How many coordinates name a point, besides its layer.
    pub fn axes(self) -> usize {
        match self {
            Self::D1 | Self::Layered1 => 1,
            Self::D2 | Self::Layered2 => 2,
            Self::D3 | Self::Cube | Self::LayeredCube => 3,
        }
    }

    /// Whether the index of a layer comes before the coordinates.
    pub fn is_layered(self) -> bool {
        matches!(self, Self::Layered1 | Self::Layered2 | Self::LayeredCube)
    }
}

spelled! {
    /// How `tex` picks a mipmap level: it takes the first, or one operand gives it, or two give gradients.
    Mipmap { Base "base" Level "level" Gradient "grad" }
}

/// `tex` and `tld4`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Texture {
    /// The shape of the texture.
    pub geometry: Geometry,
    /// The type of each result.
    pub ty: Type,
    /// The type of each coordinate.
    pub coordinate: Type,
    /// How it picks a level.
    pub mipmap: Mipmap,
    /// For `tld4`, the index of the channel that it gathers.
    pub gathers: Option<u8>,
}

pub(super) fn texture(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    words.vector();
    let channels = [("r", 0), ("g", 1), ("b", 2), ("a", 3)];
    Some(Op::Texture(Texture {
        geometry: words.take(Geometry::from_name)?,
        ty: words.ty()?,
        coordinate: words.ty()?,
        mipmap: words.take(Mipmap::from_name).unwrap_or(Mipmap::Base),
        gathers: if opcode == "tld4" { Some(words.choice(&channels)?) } else { None },
    }))
}

spelled! {
    /// What an access outside a surface does. With `.zero`, a load gives zeros and a store is dropped.
    Boundary { Trap "trap" Clamp "clamp" Zero "zero" }
}

/// `suld.b` and `sust.b`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Surface {
    /// False for a store.
    pub loads: bool,
    /// The shape of the surface.
    pub geometry: Geometry,
    /// The type of an element.
    pub ty: Type,
    /// What happens outside.
    pub boundary: Boundary,
}

pub(super) fn surface(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    words.flag("b").then_some(())?;
    words.ignore(&["v2", "v4", "ca", "cg", "cs", "cv", "wb", "wt"]);
    Some(Op::Surface(Surface {
        loads: opcode == "suld",
        geometry: words.take(Geometry::from_name)?,
        ty: words.ty()?,
        boundary: words.take(Boundary::from_name).unwrap_or(Boundary::Trap),
    }))
}
