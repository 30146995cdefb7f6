//! Tensor maps.

use std::ffi::c_int;

use super::prelude::*;
use ptxsan_executor::TensorMap;

/// A map with all that both kinds have, whose box has rows of `row` elements.
///
/// # Safety
/// There must be an extent and a step for each axis, and a stride for each but the first.
unsafe fn tensor(
    (data_type, rank, address): (c_uint, c_uint, *mut c_void),
    (extents, strides, steps): (*const u64, *const u64, *const c_uint),
    [interleave, swizzle, fill]: [c_uint; 3],
    row: c_uint,
) -> Result<TensorMap> {
    let ty = TensorMap::element(data_type).filter(|_| interleave == 0 && swizzle <= 3);
    let ty = ty.ok_or_else(|| unsupported("tensor maps that are interleaved, packed or swizzled in larger atoms"))?;
    let (rank, address, swizzle) = (rank as usize, address as u64, 16 << swizzle);
    require((1..=5).contains(&rank) && address.is_multiple_of(16))?;
    require(fill == 0 || (fill == 1 && !ty.is_integer()))?;
    // SAFETY: the caller's promise.
    let (extents, strides, steps) = unsafe { (array(extents, rank)?, array(strides, rank - 1)?, array(steps, rank)?) };
    let bytes = u64::from(row) * ty.size();
    require((1..=256).contains(&row) && bytes.is_multiple_of(16) && (swizzle == 16 || bytes <= swizzle.into()))?;
    require(strides.iter().all(|stride| stride.is_multiple_of(16) && stride >> 40 == 0))?;
    let mut map = TensorMap {
        address,
        strides: [ty.size(); 5],
        data_type,
        tile: [row as u16, 1, 1, 1, 1],
        steps: [1; 5],
        swizzle,
        fills_with_nan: fill as u16,
        ..bytemuck::Zeroable::zeroed()
    };
    map.strides[1..rank].copy_from_slice(strides);
    for axis in 0..rank {
        require((1..=8).contains(&steps[axis]))?;
        map.last[axis] = extents[axis].wrapping_sub(1).try_into().or(Err(CUresult::INVALID_VALUE))?;
        map.steps[axis] = if axis == 0 { 1 } else { steps[axis] as u16 };
    }
    Ok(map)
}

/// # Safety
/// There must be room for 128 bytes.
unsafe fn write(out: *mut c_void, map: TensorMap) -> Result {
    require((out as usize).is_multiple_of(64))?;
    let mut bytes = [0; 128];
    bytes[..size_of::<TensorMap>()].copy_from_slice(bytemuck::bytes_of(&map));
    // SAFETY: the caller's promise.
    unsafe { Out::from_c(out.cast::<[u8; 128]>()) }?.set(bytes)
}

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
    require((1..=5).contains(&rank))?;
    // SAFETY: the caller passes a number for each axis, no stride for the first, and room for the map.
    unsafe {
        let (tile, layout) = (array(tile, rank as usize)?, [interleave, swizzle, fill]);
        let mut map = tensor((data_type, rank, address), (extents, strides, steps), layout, tile[0])?;
        require(tile.iter().all(|size| (1..=256).contains(size)))?;
        map.tile.iter_mut().zip(tile).for_each(|(to, &size)| *to = size as u16);
        write(out, map)
    }
}

pub unsafe fn cuTensorMapEncodeIm2col(
    out: *mut c_void,
    data_type: c_uint,
    rank: c_uint,
    address: *mut c_void,
    extents: *const u64,
    strides: *const u64,
    lower: *const c_int,
    upper: *const c_int,
    channels: c_uint,
    pixels: c_uint,
    steps: *const c_uint,
    interleave: c_uint,
    swizzle: c_uint,
    _: c_uint,
    fill: c_uint,
) -> Result {
    require((3..=5).contains(&rank) && (1..=TensorMap::MAX_PIXELS).contains(&pixels))?;
    let (axes, layout) = (rank as usize - 2, [interleave, swizzle, fill]);
    // SAFETY: the caller passes a number for each axis, and corners for those of an image.
    let (mut map, lower, upper) = unsafe {
        let map = tensor((data_type, rank, address), (extents, strides, steps), layout, channels)?;
        (map, array(lower, axes)?, array(upper, axes)?)
    };
    // The corners of all axes share 16 bits.
    let limit = 1 << (16 / axes - 1);
    for axis in 0..axes {
        require([lower[axis], upper[axis]].iter().all(|corner| (-limit..limit).contains(corner)))?;
        require(i64::from(lower[axis]) <= i64::from(map.last[axis + 1]) + i64::from(upper[axis]))?;
        (map.lower[axis], map.upper[axis]) = (lower[axis] as i16, upper[axis] as i16);
    }
    // SAFETY: the caller passes room for the map.
    unsafe { write(out, TensorMap { pixels, ..map }) }
}

pub unsafe fn cuTensorMapReplaceAddress(map: *mut c_void, address: *mut c_void) -> Result {
    require((address as usize).is_multiple_of(16) && (map as usize).is_multiple_of(64))?;
    // SAFETY: the caller passes a tensor map, which starts with its address.
    unsafe { Out::from_c(map.cast::<u64>()) }?.set(address as u64)
}
