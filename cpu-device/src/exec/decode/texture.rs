//! `tex` on texture objects of one and two dimensions.

use ptxsan_ptx::{Instruction, Operand, Type};

use super::integer::field;
use super::{Decoder, one_of, only};
use crate::exec::context::{Context, Stop, stop};
use crate::exec::float::Format;
use crate::exec::memory::Space;
use crate::exec::registers::{Value, each};
use crate::exec::{FaultKind, Texture};

const WRAP: u32 = 0;
const MIRROR: u32 = 2;
/// A filter's weights are multiples of one over this.
const WEIGHT_STEPS: f32 = 256.0;

/// The texel that stands for `index` along an axis; `None` for the border.
fn addressed(texture: &Texture, axis: usize, index: i64) -> Option<u64> {
    let (extent, repeats) = (i64::from(texture.extents[axis].max(1)), texture.flags & Texture::IS_NORMALIZED != 0);
    let index = match texture.address_modes[axis] {
        WRAP if repeats => index.rem_euclid(extent),
        MIRROR if repeats => index.rem_euclid(2 * extent).min((-1 - index).rem_euclid(2 * extent)),
        Texture::BORDER => Some(index).filter(|index| (0..extent).contains(index))?,
        _ => index.clamp(0, extent - 1),
    };
    Some(index as u64)
}

/// The four channels, as the bits of integers or of single-precision numbers.
fn texel(context: &mut Context<'_>, texture: &Texture, [x, y]: [i64; 2], lane: usize) -> Result<[u32; 4], Stop> {
    let (Some(x), Some(y)) = (addressed(texture, 0, x), addressed(texture, 1, y)) else { return Ok(texture.border) };
    let size = texture.channel_size().ok_or_else(|| stop(lane, FaultKind::IllegalAddress(texture.address)))?;
    let start = texture.address.wrapping_add(y.wrapping_mul(texture.pitch));
    let (mut channels, is_signed) = ([0; 4], texture.format & 0x08 != 0);
    for (index, channel) in (0..texture.channels).zip(&mut channels) {
        let offset = (x * u64::from(texture.channels.min(4)) + u64::from(index)) * u64::from(size);
        let bits = context.read(Space::Global, start.wrapping_add(offset), size, lane)?;
        let number = field(bits, 8 * size, is_signed);
        *channel = match texture.format {
            0x10 => (Format::F16.decode(bits) as f32).to_bits(),
            _ if size == 4 || texture.flags & Texture::READS_INTEGERS != 0 => number as u32,
            _ => (number as f32 / ((1 << (8 * size - u32::from(is_signed))) - 1) as f32).max(-1.0).to_bits(),
        };
    }
    Ok(channels)
}

fn sample(context: &mut Context<'_>, texture: &Texture, at: [f32; 2], lane: usize) -> Result<[u32; 4], Stop> {
    let scale =
        |axis: usize| if texture.flags & Texture::IS_NORMALIZED != 0 { texture.extents[axis] as f32 } else { 1.0 };
    let at = [0, 1].map(|axis| at[axis] * scale(axis) - if texture.filter == 0 { 0.0 } else { 0.5 });
    let corner = at.map(|coordinate| i64::from(coordinate.floor() as i32));
    if texture.filter == 0 {
        return texel(context, texture, corner, lane);
    }
    let beyond = at.map(|coordinate| ((coordinate - coordinate.floor()) * WEIGHT_STEPS).round() / WEIGHT_STEPS);
    let mut sums = [0f32; 4];
    for steps in [[0, 0], [1, 0], [0, 1], [1, 1]] {
        let weight: f32 = (0..2).map(|axis| if steps[axis] == 1 { beyond[axis] } else { 1.0 - beyond[axis] }).product();
        let channels = texel(context, texture, [corner[0] + steps[0], corner[1] + steps[1]], lane)?;
        sums.iter_mut().zip(channels).for_each(|(sum, bits)| *sum += weight * f32::from_bits(bits));
    }
    Ok(sums.map(f32::to_bits))
}

impl Decoder<'_> {
    pub(super) fn texture(&mut self, it: &Instruction) -> Option<()> {
        only(it, "1d 2d v4 base")?;
        let [results, Operand::Coordinates(parts)] = &it.operands[..] else { return None };
        let types: Vec<Type> = it.types().collect();
        let ([handle @ Operand::Register(_), coordinates], &[ty, by]) = (&parts[..], &types[..]) else { return None };
        let axes = if one_of(it, "1d 2d")? == "1d" { 1 } else { 2 };
        let values = |spans: Vec<_>, ty| Vec::from_iter(spans.into_iter().map(|span| Value::new(span, ty)));
        let results = values(self.targets(results, ty).filter(|_| ty.size() == 4)?, ty);
        let (handle, coordinates) = (self.value(handle, Type::U64)?, values(self.sources(coordinates, by)?, by));
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let texture: Texture = context.descriptor(context.registers.get(handle, lane), lane)?;
                let given = [0, 1].map(|axis| {
                    coordinates.get(axis).filter(|_| axis < axes).map(|&at| context.registers.get(at, lane))
                });
                let channels = match by {
                    Type::F32 => sample(
                        context,
                        &texture,
                        given.map(|at| at.map_or(0.5, |bits| f32::from_bits(bits as u32))),
                        lane,
                    ),
                    _ => texel(context, &texture, given.map(|at| at.unwrap_or(0) as i64), lane),
                }?;
                results
                    .iter()
                    .zip(channels)
                    .for_each(|(&result, bits)| context.registers.set(result, lane, bits.into()));
            }
            Ok(())
        });
        Some(())
    }
}
