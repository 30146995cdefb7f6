//! Tiled tensor maps.

use super::prelude::*;
use ptxsan_executor::TensorMap;

pub unsafe fn cuTensorMapEncodeTiled(
    out: *mut c_void,
    data_type: c_uint,
    rank: c_uint,
    address: *mut c_void,
    extents: *const u64,
    strides: *const u64,
    tile: *const c_uint,
    steps: *const c_uint,
    interleave: c_uint,
    swizzle: c_uint,
    _: c_uint,
    fill: c_uint,
) -> Result {
    let ty = TensorMap::element(data_type).filter(|_| interleave == 0 && swizzle <= 3);
    let ty = ty.ok_or_else(|| unsupported("tensor maps that are interleaved, packed or swizzled in larger atoms"))?;
    let (rank, address, swizzle) = (rank as usize, address as u64, 16 << swizzle);
    require((1..=5).contains(&rank) && address.is_multiple_of(16) && (out as usize).is_multiple_of(64))?;
    require(fill == 0 || (fill == 1 && !ty.is_integer()))?;
    // SAFETY: the caller passes a number for each axis, and no stride for the first.
    let (extents, strides, tile, steps) =
        unsafe { (array(extents, rank)?, array(strides, rank - 1)?, array(tile, rank)?, array(steps, rank)?) };
    let row = u64::from(tile[0]) * ty.size();
    require(row.is_multiple_of(16) && (swizzle == 16 || row <= swizzle.into()))?;
    require(strides.iter().all(|stride| stride.is_multiple_of(16) && stride >> 40 == 0))?;
    let mut map = TensorMap {
        address,
        strides: [ty.size(); 5],
        last: [0; 5],
        data_type,
        tile: [1; 5],
        steps: [1; 5],
        swizzle,
        fills_with_nan: fill as u16,
    };
    map.strides[1..rank].copy_from_slice(strides);
    for axis in 0..rank {
        require((1..=256).contains(&tile[axis]) && (1..=8).contains(&steps[axis]))?;
        map.last[axis] = extents[axis].wrapping_sub(1).try_into().or(Err(CUresult::INVALID_VALUE))?;
        (map.tile[axis], map.steps[axis]) = (tile[axis] as u16, if axis == 0 { 1 } else { steps[axis] as u16 });
    }
    // SAFETY: the caller passes room for 128 bytes.
    unsafe { Out::from_c(out.cast::<TensorMap>()) }?.set(map)
}

pub unsafe fn cuTensorMapReplaceAddress(map: *mut c_void, address: *mut c_void) -> Result {
    require((address as usize).is_multiple_of(16) && (map as usize).is_multiple_of(64))?;
    // SAFETY: the caller passes a tensor map, which starts with its address.
    unsafe { Out::from_c(map.cast::<u64>()) }?.set(address as u64)
}
