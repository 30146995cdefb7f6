//! `tensormap.replace`.

use ptxsan_ptx::op::{Space, TensorMapField};
use ptxsan_ptx::{Constant, Operand, Type};

use super::Lowering;
use crate::TensorMap;
use crate::registers::each;

/// The `CUtensorMapDataType` of each value of `.elemtype`.
const DATA_TYPES: [u32; 13] = [0, 1, 2, 3, 4, 5, 6, 7, 10, 8, 9, 11, 12];

/// Whether the CPU device has what this value of a field stands for.
fn is_supported(field: TensorMapField, value: &Operand) -> bool {
    let count = match field {
        TensorMapField::ElementType => DATA_TYPES.len() as i64,
        TensorMapField::Swizzle => 4,
        TensorMapField::Fill => 2,
        TensorMapField::Interleave | TensorMapField::SwizzleAtom => 1,
        _ => return true,
    };
    matches!(value, Operand::Constant(Constant::Int(value)) if (0..count).contains(value))
}

fn replace(map: &mut TensorMap, field: TensorMapField, axis: usize, value: u64) {
    match field {
        TensorMapField::Address => map.address = value,
        TensorMapField::Rank => (value as usize + 1..5).for_each(|axis| map.tile[axis] = 1),
        TensorMapField::Box => map.tile[axis] = value as u16,
        TensorMapField::Extent => map.last[axis] = (value as u32).wrapping_sub(1),
        TensorMapField::Stride => map.strides.iter_mut().skip(axis + 1).take(1).for_each(|stride| *stride = value),
        TensorMapField::Step => map.steps[axis] = if axis == 0 { 1 } else { value as u16 },
        TensorMapField::ElementType => map.data_type = DATA_TYPES[value as usize],
        TensorMapField::Swizzle => map.swizzle = 16 << value,
        TensorMapField::Fill => map.fills_with_nan = value as u16,
        TensorMapField::Interleave | TensorMapField::SwizzleAtom => {}
    }
    // A map may start as 128 zeros, in which each field has its least value.
    map.tile.iter_mut().chain(&mut map.steps).for_each(|count| *count = (*count).max(1));
    map.swizzle = map.swizzle.max(16);
    map.strides[0] = TensorMap::element(map.data_type).map_or(0, Type::size);
}

impl Lowering<'_> {
    pub(super) fn replace_in_tensor_map(
        &mut self,
        operands: &[Operand],
        field: TensorMapField,
        space: Space,
    ) -> Option<()> {
        let (at, axis, value) = match operands {
            [at, value] => (at, 0, value),
            [at, Operand::Constant(Constant::Int(axis @ 0..5)), value] => (at, *axis as usize, value),
            _ => return None,
        };
        is_supported(field, value).then_some(())?;
        let is_wide = matches!(field, TensorMapField::Address | TensorMapField::Stride);
        let (at, value) = (self.address(at, space)?, self.value(value, if is_wide { Type::U64 } else { Type::U32 })?);
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let start = context.address(&at, lane);
                let mut map: TensorMap = context.descriptor_in(at.space, start, lane)?;
                replace(&mut map, field, axis, context.registers.get(value, lane));
                for (offset, word) in (0..).step_by(8).zip(bytemuck::bytes_of(&map).chunks(8)) {
                    context.write(at.space, start.wrapping_add(offset), word, lane)?;
                }
            }
            Ok(())
        });
        Some(())
    }
}
