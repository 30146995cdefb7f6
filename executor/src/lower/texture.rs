//! `tex` and `tld4` on texture objects. No texture has mipmaps here, so every level of detail is the first.

use ptxsan_ptx::op::{self, Geometry, Mipmap, Space};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use super::integer::field;
use crate::context::{Context, Stop, stop};
use crate::definedness::Cell;
use crate::float::Format;
use crate::registers::{Value, each};
use crate::tracker::Shadow;
use crate::{FaultKind, Texture};

const WRAP: u32 = 0;
const CLAMP: u32 = 1;
const MIRROR: u32 = 2;
/// A filter's weights are multiples of one over this.
const WEIGHT_STEPS: f32 = 256.0;
/// The order in which `tld4` gives the texels around a point.
const FOOTPRINT: [[i64; 2]; 4] = [[0, 1], [1, 1], [1, 0], [0, 0]];

/// The operand `[handle, {coordinates}]` of an instruction on a texture or a surface.
pub(super) struct Operands {
    pub handle: Value,
    pub layer: Option<Value>,
    /// One for each axis.
    pub coordinates: Vec<Value>,
}

/// One thread's view of one layer or face of a texture, or of a whole one.
struct Sampler {
    texture: Texture,
    axes: usize,
    slice: u64,
    lane: usize,
    line: u32,
    /// For each channel, the shadow of all that has been read.
    shadows: [Shadow; 4],
}

impl Sampler {
    /// The texel that stands for `index` along an axis; `None` for the border.
    fn addressed(&self, axis: usize, index: i64) -> Option<u64> {
        let texture = &self.texture;
        let (extent, repeats) = (i64::from(texture.extents[axis].max(1)), texture.flags & Texture::IS_NORMALIZED != 0);
        let index = match texture.address_modes[axis] {
            _ if axis >= self.axes => return Some(if axis == 2 { self.slice } else { 0 }),
            WRAP if repeats => index.rem_euclid(extent),
            MIRROR if repeats => index.rem_euclid(2 * extent).min((-1 - index).rem_euclid(2 * extent)),
            Texture::BORDER => Some(index).filter(|index| (0..extent).contains(index))?,
            _ => index.clamp(0, extent - 1),
        };
        Some(index as u64)
    }

    /// The four channels, as the bits of integers or of single-precision numbers.
    fn texel(&mut self, context: &mut Context<'_>, at: [i64; 3]) -> Result<[u32; 4], Stop> {
        let (texture, lane) = (self.texture, self.lane);
        let [Some(x), Some(y), Some(z)] = [0, 1, 2].map(|axis| self.addressed(axis, at[axis])) else {
            return Ok(texture.border);
        };
        let size @ (1 | 2 | 4) = u32::from(texture.channel_size) else {
            return Err(stop(lane, FaultKind::IllegalAddress(texture.address)));
        };
        let (mut channels, is_signed) = ([0; 4], texture.channel_kind == Texture::SIGNED);
        for (index, channel) in (0..texture.channels).zip(&mut channels) {
            let offset = (x * u64::from(texture.channels.min(4)) + u64::from(index)) * u64::from(size);
            let address = texture.locate([offset, y, z]);
            let bits = context.read(Space::Global, address, size, lane)?;
            let (read, all) = (
                context.load_shadow((Space::Global, address), size, (lane, self.line)),
                &mut self.shadows[index as usize],
            );
            *all = all.or(read.map(|bits| if size < 4 && bits != 0 { !0 } else { bits }));
            let number = field(bits, 8 * size, is_signed);
            *channel = match texture.channel_kind {
                Texture::FLOAT if size == 2 => (Format::F16.decode(bits) as f32).to_bits(),
                _ if size == 4 || texture.flags & Texture::READS_INTEGERS != 0 => number as u32,
                _ => (number as f32 / ((1 << (8 * size - u32::from(is_signed))) - 1) as f32).max(-1.0).to_bits(),
            };
        }
        Ok(channels)
    }

    /// The texel that holds the point `shift` texels before `at`, and how far into it that is.
    fn split(&self, at: [f32; 3], shift: f32) -> ([i64; 3], [f32; 3]) {
        let is_normalized = self.texture.flags & Texture::IS_NORMALIZED != 0;
        let at = [0, 1, 2]
            .map(|axis| at[axis] * if is_normalized { self.texture.extents[axis] as f32 } else { 1.0 } - shift);
        (
            at.map(|at| i64::from(at.floor() as i32)),
            at.map(|at| ((at - at.floor()) * WEIGHT_STEPS).round() / WEIGHT_STEPS),
        )
    }

    fn sample(&mut self, context: &mut Context<'_>, at: [f32; 3]) -> Result<[u32; 4], Stop> {
        if self.texture.filter == 0 {
            return self.texel(context, self.split(at, 0.0).0);
        }
        let ((corner, beyond), mut sums) = (self.split(at, 0.5), [0f32; 4]);
        for neighbour in 0..1 << self.axes {
            let steps = [0, 1, 2].map(|axis| neighbour >> axis & 1);
            let share = |axis: usize| if steps[axis] == 1 { beyond[axis] } else { 1.0 - beyond[axis] };
            let weight: f32 = (0..self.axes).map(share).product();
            let channels = self.texel(context, [0, 1, 2].map(|axis| corner[axis] + steps[axis]))?;
            sums.iter_mut().zip(channels).for_each(|(sum, bits)| *sum += weight * f32::from_bits(bits));
        }
        self.shadows = self.shadows.map(Shadow::computed);
        Ok(sums.map(f32::to_bits))
    }

    /// One channel of each texel that a filter would weigh.
    fn gather(&mut self, context: &mut Context<'_>, at: [f32; 3], channel: usize) -> Result<[u32; 4], Stop> {
        let (([x, y, _], _), mut gathered) = (self.split(at, 0.5), [0; 4]);
        for ([right, down], bits) in FOOTPRINT.into_iter().zip(&mut gathered) {
            *bits = self.texel(context, [x + right, y + down, 0])?[channel];
        }
        self.shadows = [self.shadows[channel]; 4];
        Ok(gathered)
    }

    /// Turns to the face of a cubemap that a direction points at, and gives the point on that face.
    fn face(&mut self, [x, y, z]: [f32; 3]) -> [f32; 3] {
        let (axis, major, s, t) = if z.abs() >= x.abs() && z.abs() >= y.abs() {
            (2, z, x * z.signum(), -y)
        } else if y.abs() >= x.abs() {
            (1, y, x, z * y.signum())
        } else {
            (0, x, -z * x.signum(), -y)
        };
        (self.axes, self.slice) = (2, 6 * self.slice + 2 * axis + u64::from(major < 0.0));
        self.texture.flags |= Texture::IS_NORMALIZED;
        self.texture.address_modes = [CLAMP; 3];
        [s, t, 0.0].map(|along| (along / major.abs() + 1.0) / 2.0)
    }
}

impl Lowering<'_> {
    /// The coordinates are of the type `by`.
    pub(super) fn texture_operands(&mut self, geometry: Geometry, operand: &Operand, by: Type) -> Option<Operands> {
        let Operand::Coordinates(parts) = operand else { return None };
        let [handle @ Operand::Register(_), coordinates] = &parts[..] else { return None };
        // A literal layer is an integer, whatever the type of the other coordinates.
        let (layer, coordinates) = match coordinates {
            Operand::Vector(all) if geometry.is_layered() => {
                let (layer, rest) = all.split_first()?;
                (Some(self.value(layer, Type::U32)?), rest.iter().map(|at| self.source(at, by)).collect::<Option<_>>()?)
            }
            _ if geometry.is_layered() => return None,
            _ => (None, self.sources(coordinates, by)?),
        };
        let coordinates = coordinates.get(..geometry.axes())?.iter().map(|&span| Value::new(span, by)).collect();
        Some(Operands { handle: self.value(handle, Type::U64)?, layer, coordinates })
    }

    pub(super) fn texture(&mut self, operands: &[Operand], texture: op::Texture) -> Option<()> {
        let [results, operand, detail @ ..] = operands else { return None };
        let op::Texture { geometry, ty, coordinate: by, mipmap, gathers } = texture;
        // An offset and a depth to compare with would follow the level of detail or the gradients.
        if detail.len() != usize::from(mipmap == Mipmap::Level) + 2 * usize::from(mipmap == Mipmap::Gradient)
            || ty.size() != 4
        {
            return None;
        }
        let results = Vec::from_iter(self.targets(results, ty)?.into_iter().map(|span| Value::new(span, ty)));
        let Operands { handle, layer, coordinates } = self.texture_operands(geometry, operand, by)?;
        let faces = if matches!(geometry, Geometry::Cube | Geometry::LayeredCube) { 6 } else { 1 };
        let line = self.line;
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let texture: Texture = context.descriptor(context.registers.get(handle, lane), lane)?;
                let last = u64::from(texture.extents[2] / faces).saturating_sub(1);
                let slice = layer.map_or(0, |layer| context.registers.get(layer, lane).min(last));
                let mut sampler =
                    Sampler { texture, axes: coordinates.len(), slice, lane, line, shadows: Default::default() };
                let given =
                    [0, 1, 2].map(|axis| coordinates.get(axis).map_or(0, |&at| context.registers.get(at, lane)));
                let at = given.map(|bits| f32::from_bits(bits as u32));
                let at = if faces > 1 { sampler.face(at) } else { at };
                let channels = match gathers {
                    Some(channel) => sampler.gather(context, at, channel.into()),
                    None if by == Type::F32 => sampler.sample(context, at),
                    None => sampler.texel(context, given.map(|at| at as i64)),
                }?;
                for ((&result, bits), shadow) in results.iter().zip(channels).zip(sampler.shadows) {
                    context.registers.set(result, lane, bits.into());
                    context.warp.shadow.set(Cell::Value(result), lane, shadow);
                }
            }
            Ok(())
        });
        Some(())
    }
}
