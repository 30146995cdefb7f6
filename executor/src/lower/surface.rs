//! `suld.b` and `sust.b` on surface objects. They move bytes as they are, and their first coordinate counts bytes.

use ptxsan_ptx::op::{Boundary, Space, Surface};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use super::texture::Operands;
use crate::context::{Context, Stop, stop};
use crate::definedness::Cell;
use crate::registers::{Value, each};
use crate::{FaultKind, Texture};

/// The address of `size` bytes; `None` if the access is to be left out.
fn locate(
    context: &mut Context<'_>,
    at: &Operands,
    size: u32,
    boundary: Boundary,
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
    match boundary {
        _ if (0..3).all(|axis| (0..=last[axis]).contains(&given[axis])) => Ok(Some(address)),
        Boundary::Zero => Ok(None),
        Boundary::Clamp if last.iter().all(|&last| last >= 0) => {
            Ok(Some(surface.locate([0, 1, 2].map(|axis| given[axis].clamp(0, last[axis]) as u64))))
        }
        _ => Err(stop(lane, FaultKind::IllegalAddress(address))),
    }
}

impl Lowering<'_> {
    pub(super) fn surface(&mut self, operands: &[Operand], surface: Surface) -> Option<()> {
        let ([first, second], Surface { loads, geometry, ty, boundary }) = (operands, surface) else { return None };
        let (data, at) = if loads { (self.targets(first, ty)?, second) } else { (self.sources(second, ty)?, first) };
        let data = Vec::from_iter(data.into_iter().map(|span| Value::new(span, ty)));
        let (at, size) = (self.texture_operands(geometry, at, Type::S32)?, ty.size() as u32);
        if data.is_empty() || !(1..=8).contains(&size) {
            return None;
        }
        let line = self.line;
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let start = locate(context, &at, size * data.len() as u32, boundary, lane)?;
                for (offset, &value) in (0..).step_by(size as usize).zip(&data) {
                    let address = start.map(|start| start.wrapping_add(offset));
                    if loads {
                        let bits = address.map_or(Ok(0), |address| context.read(Space::Global, address, size, lane))?;
                        context.registers.set(value, lane, bits);
                        let shadow = address.map(|at| context.load_shadow((Space::Global, at), size, (lane, line)));
                        context.warp.shadow.set(Cell::Value(value), lane, shadow.unwrap_or_default());
                    } else if let Some(address) = address {
                        let bytes = context.registers.get(value, lane).to_le_bytes();
                        context.write(Space::Global, address, &bytes[..size as usize], lane)?;
                        let shadow = context.warp.shadow.get(Cell::Value(value), lane);
                        context.store_shadow((Space::Global, address), size, (lane, line), shadow);
                    }
                }
            }
            Ok(())
        });
        Some(())
    }
}
