//! `cvt`

use ptxsan_ptx::op::{Convert, Element, Packed, Rounding};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use super::integer::{clamped, number, width_of};
use crate::float::{Format, Real, to_integral};

/// One side of a conversion.
#[derive(Clone, Copy)]
struct Side {
    /// How its register is read or written.
    ty: Type,
    /// For floating point, the format and how many values are packed.
    real: Option<(Format, u32)>,
}

impl Side {
    fn new(packed: Packed) -> Option<Self> {
        let ty = match (packed.element, packed.count) {
            (Element::Tf32, 1) => Type::B32,
            (Element::E4m3 | Element::E5m2, 2) => Type::B16,
            _ => packed.ty()?,
        };
        Some(Self { ty, real: Format::of_element(packed.element).map(|format| (format, packed.count.into())) })
    }
}

impl Lowering<'_> {
    pub(super) fn convert(&mut self, operands: &[Operand], convert: Convert) -> Option<()> {
        let (to, from) = (Side::new(convert.to)?, Side::new(convert.from)?);
        let (rounding, saturates) = (convert.rounding.unwrap_or(Rounding::NearestEven), convert.saturates);
        let (width, to_signed, from_signed) = (width_of(to.ty), to.ty.is_signed(), from.ty.is_signed());
        // `.ftz` touches single precision alone. Whatever the manual says, a GPU ignores it on the way to `f16`.
        let flushes = convert.flushes && to.ty != Type::F16;
        let [flushes_result, flushes_source] = [to, from].map(|side| flushes && side.ty == Type::F32);
        let read = move |format: Format, bits| {
            let value = format.decode(format.flushed(bits, flushes_source));
            if convert.is_integral { to_integral(value, rounding) } else { value }
        };
        let (finite, rectifies) = (convert.saturates_to_finite, convert.relu);
        let write = move |format: Format, real| {
            let bits = format.flushed(format.round(real, rounding), flushes_result);
            let is_nan = matches!(real, Real::Special(value) if value.is_nan());
            let bits = if finite && !is_nan { format.finite(bits) } else { bits };
            let bits = if saturates { format.saturated(bits) } else { bits };
            let bits = if rectifies { format.rectified(bits) } else { bits };
            if format == Format::TF32 { bits << 13 } else { bits }
        };
        let types = &[to.ty, from.ty];
        match (to.real, from.real) {
            (None, None) if !saturates => {
                let (target, source) =
                    (self.target(operands.first()?, to.ty)?, self.source(operands.get(1)?, from.ty)?);
                self.resize(target, to.ty, source, from.ty);
                Some(())
            }
            (None, None) => {
                self.lanewise(operands, types, move |[a, ..]| clamped(number(a, from_signed), width, to_signed) as u64)
            }
            (None, Some((format, 1))) => {
                let for_nan = if format == Format::F64 || width == 64 { 1 << (width - 1) } else { 0 };
                self.lanewise(operands, types, move |[a, ..]| match read(format, a) {
                    value if value.is_nan() => for_nan,
                    value => clamped(value as i128, width, to_signed) as u64,
                })
            }
            (Some((format, 1)), None) => {
                self.lanewise(operands, types, move |[a, ..]| write(format, number(a, from_signed).into()))
            }
            (Some((target, 2)), Some((source, 1))) => {
                self.lanewise(operands, &[to.ty, from.ty, from.ty], move |[a, b, ..]| {
                    write(target, read(source, a).into()) << target.bits() | write(target, read(source, b).into())
                })
            }
            (Some((target, count)), Some((source, given))) if count == given => {
                self.lanewise(operands, types, move |[a, ..]| {
                    let element =
                        |index| write(target, read(source, source.element(a, index)).into()) << (index * target.bits());
                    (0..count).map(element).sum()
                })
            }
            _ => None,
        }
    }

    /// `cvt.pack.sat`
    pub(super) fn convert_and_pack(&mut self, operands: &[Operand], to: Element) -> Option<()> {
        let width = Some(to.bits()).filter(|&bits| to.is_integer() && bits <= 16)?;
        let narrow = move |bits: u64| clamped(number(bits, true), width, to.is_signed()) as u64 & ((1 << width) - 1);
        let types = &[Type::U32, Type::S32, Type::S32, Type::B32][..if width == 16 { 3 } else { 4 }];
        self.lanewise(operands, types, move |[a, b, c, _]| (c << width | narrow(a)) << width | narrow(b))
    }
}
