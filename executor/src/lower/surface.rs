//! `suld.b` and `sust.b` on surface objects. They move bytes as they are, and their first coordinate counts bytes.

use ptxsan_ptx::{Instruction, Type};

use super::texture::Operands;
use super::{Decoder, last_type, one_of, only};
use crate::context::{Context, Stop, stop};
use crate::memory::Space;
use crate::registers::{Value, each};
use crate::{FaultKind, Texture};

/// What an access outside the surface does.
#[derive(Clone, Copy)]
enum Outside {
    Trap,
    Clamp,
    /// A load gives zeros, and a store is dropped.
    Zero,
}

/// The address of `size` bytes; `None` if the access is to be left out.
fn locate(
    context: &mut Context<'_>,
    at: &Operands,
    size: u32,
    outside: Outside,
    lane: usize,
) -> Result<Option<u64>, Stop> {
    let surface: Texture = context.descriptor(context.registers.get(at.handle, lane), lane)?;
    let given = [at.coordinates.first(), at.coordinates.get(1), at.coordinates.get(2).or(at.layer.as_ref())];
    let given = given.map(|value| value.map_or(0, |&value| context.registers.get(value, lane) as i64));
    let address = surface.locate(given.map(|at| at as u64));
    if given[0] % i64::from(size) != 0 {
        return Err(stop(lane, FaultKind::Misaligned(address)));
    }
    let [width, height, depth] = surface.extents.map(i64::from);
    let row = width * i64::from(u32::from(surface.channel_size.min(4)) * surface.channels.min(4));
    let last = [(row / i64::from(size) - 1) * i64::from(size), height - 1, depth - 1];
    match outside {
        _ if (0..3).all(|axis| (0..=last[axis]).contains(&given[axis])) => Ok(Some(address)),
        Outside::Zero => Ok(None),
        Outside::Clamp if last.iter().all(|&last| last >= 0) => {
            Ok(Some(surface.locate([0, 1, 2].map(|axis| given[axis].clamp(0, last[axis]) as u64))))
        }
        _ => Err(stop(lane, FaultKind::IllegalAddress(address))),
    }
}

impl Decoder<'_> {
    pub(super) fn surface(&mut self, it: &Instruction) -> Option<()> {
        only(it, "b 1d 2d 3d a1d a2d v2 v4 trap clamp zero ca cg cs cv wb wt")?;
        let ([first, second], ty) = (<&[_; 2]>::try_from(&it.operands[..]).ok()?, last_type(it)?);
        let loads = it.opcode() == "suld";
        let (data, at) = if loads { (self.targets(first, ty)?, second) } else { (self.sources(second, ty)?, first) };
        let data = Vec::from_iter(data.into_iter().map(|span| Value::new(span, ty)));
        let (at, size) = (self.texture_operands(it, at, Type::S32)?, ty.size() as u32);
        let outside = match one_of(it, "clamp zero") {
            Some("clamp") => Outside::Clamp,
            Some(_) => Outside::Zero,
            None => Outside::Trap,
        };
        if data.is_empty() || !(1..=8).contains(&size) {
            return None;
        }
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let start = locate(context, &at, size * data.len() as u32, outside, lane)?;
                for (offset, &value) in (0..).step_by(size as usize).zip(&data) {
                    let address = start.map(|start| start.wrapping_add(offset));
                    if loads {
                        let bits = address.map_or(Ok(0), |address| context.read(Space::Global, address, size, lane))?;
                        context.registers.set(value, lane, bits);
                    } else if let Some(address) = address {
                        let bytes = context.registers.get(value, lane).to_le_bytes();
                        context.write(Space::Global, address, &bytes[..size as usize], lane)?;
                    }
                }
            }
            Ok(())
        });
        Some(())
    }
}
