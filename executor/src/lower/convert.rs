//! `cvt`

use ptxsan_ptx::{Instruction, Type};

use super::integer::{clamped, number, width_of};
use super::real::rounding_of;
use super::{Decoder, one_of};
use crate::float::{Format, Real};
use crate::registers::is_signed;

/// One side of a conversion.
#[derive(Clone, Copy)]
struct Side {
    /// How its register is read or written.
    ty: Type,
    /// For floating point, the format and how many values are packed.
    real: Option<(Format, u32)>,
}

impl Side {
    fn from_name(name: &str) -> Option<Self> {
        let ty = match name {
            "tf32" => Type::B32,
            "e4m3x2" | "e5m2x2" => Type::B16,
            _ => Type::from_name(name).filter(|ty| ty.size() <= 8)?,
        };
        Some(Self { ty, real: Format::from_name(name) })
    }
}

impl Decoder<'_> {
    pub(super) fn convert(&mut self, it: &Instruction) -> Option<()> {
        if it.has("pack") {
            return self.convert_and_pack(it);
        }
        let is_flag =
            |word: &&str| "rn rna rz rm rp rni rzi rmi rpi ftz sat satfinite relu".split(' ').any(|flag| flag == *word);
        let sides: Option<Vec<_>> = it.modifiers().filter(|word| !is_flag(word)).map(Side::from_name).collect();
        let [to, from] = sides?[..] else { return None };
        let (rounding, saturates) = (rounding_of(it), it.has("sat"));
        let (width, to_signed, from_signed) = (width_of(to.ty), is_signed(to.ty), is_signed(from.ty));
        // `.ftz` touches single precision alone. Whatever the manual says, a GPU ignores it on the way to `f16`.
        let flushes = it.has("ftz") && to.ty != Type::F16;
        let [flushes_result, flushes_source] = [to, from].map(|side| flushes && side.ty == Type::F32);
        let integral = one_of(it, "rni rzi rmi rpi").is_some();
        let read = move |format: Format, bits| {
            let value = format.decode(format.flushed(bits, flushes_source));
            if integral { rounding.to_integer(value) } else { value }
        };
        let (finite, rectifies) = (it.has("satfinite"), it.has("relu"));
        let write = move |format: Format, real| {
            let bits = format.flushed(format.round(real, rounding), flushes_result);
            let is_nan = matches!(real, Real::Special(value) if value.is_nan());
            let bits = if finite && !is_nan { format.finite(bits) } else { bits };
            let bits = if saturates { format.saturated(bits) } else { bits };
            let bits = if rectifies { format.rectified(bits) } else { bits };
            if format == Format::TF32 { bits << 13 } else { bits }
        };
        let (operands, types) = (&it.operands, &[to.ty, from.ty]);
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
    fn convert_and_pack(&mut self, it: &Instruction) -> Option<()> {
        let (sign, width) = one_of(it, "u16 s16 u8 s8 u4 s4 u2 s2")?.split_at(1);
        let width: u32 = width.parse().ok()?;
        let narrow = move |bits: u64| clamped(number(bits, true), width, sign == "s") as u64 & ((1 << width) - 1);
        let types = &[Type::U32, Type::S32, Type::S32, Type::B32][..if width == 16 { 3 } else { 4 }];
        self.lanewise(&it.operands, types, move |[a, b, c, _]| (c << width | narrow(a)) << width | narrow(b))
    }
}
