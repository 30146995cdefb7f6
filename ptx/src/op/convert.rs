//! `cvt`

use super::modifiers::Modifiers;
use super::{Element, Op, Packed, Rounding};

/// A conversion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convert {
    /// The type of its result.
    pub to: Packed,
    /// The type of each source.
    pub from: Packed,
    /// `None` where it names none.
    pub rounding: Option<Rounding>,
    /// Whether it rounds to an integral value: `.rni`, `.rzi`, `.rmi` or `.rpi`.
    pub is_integral: bool,
    /// `.ftz`
    pub flushes: bool,
    /// `.sat`
    pub saturates: bool,
    /// `.satfinite`
    pub saturates_to_finite: bool,
    /// `.relu`
    pub relu: bool,
}

pub(super) fn convert(words: &mut Modifiers<'_>) -> Option<Op> {
    if words.flag("pack") {
        let to = words.take(Element::from_name)?;
        words.ignore(&["sat", "s32", "b32"]);
        return Some(Op::ConvertAndPack(to));
    }
    let integral = words.take(|word| Rounding::from_name(word.strip_suffix('i')?));
    Some(Op::Convert(Convert {
        to: words.take(Packed::from_name)?,
        from: words.take(Packed::from_name)?,
        rounding: integral.or_else(|| words.take(Rounding::from_name)),
        is_integral: integral.is_some(),
        flushes: words.flag("ftz"),
        saturates: words.flag("sat"),
        saturates_to_finite: words.flag("satfinite"),
        relu: words.flag("relu"),
    }))
}
