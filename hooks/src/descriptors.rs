//! Tensor maps, textures, surfaces and CUDA arrays. Kernels name memory through them, so the checks must know which.

use std::ffi::{c_int, c_uint, c_void};

use ptxsan_driver::{CUDA_ARRAY_DESCRIPTOR, CUDA_ARRAY3D_DESCRIPTOR, CUDA_RESOURCE_DESC, CUarray, channel_size};
use ptxsan_host_rt::{Description, Stack};

use crate::call::{Call, Status};
use crate::order;

/// Bytes in an element of each `CUtensorMapDataType` that is not packed.
const ELEMENT_SIZES: [u32; 13] = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4];
const UNDESCRIBED: Description = Description { kind: Description::UNKNOWN, ..Description::ZEROED_MAP };

/// The arguments that tiled and im2col maps share.
pub struct Tensor {
    pub data_type: c_uint,
    pub rank: c_uint,
    pub address: *mut c_void,
    pub extents: *const u64,
    pub strides: *const u64,
    pub steps: *const c_uint,
    pub interleave: c_uint,
}

/// Fills the start of `to` with up to `count` numbers.
///
/// # Safety
/// `from` must have `count` of them.
unsafe fn read<T: Copy>(to: &mut [T], from: *const T, count: c_uint) {
    for (index, to) in to.iter_mut().take(count as usize).enumerate() {
        // SAFETY: the caller's promise.
        *to = unsafe { from.add(index).read() };
    }
}

impl Tensor {
    /// # Safety
    /// The driver must have accepted it.
    unsafe fn description(&self) -> Description {
        let (mut it, mut extents) = (Description::ZEROED_MAP, [1; _]);
        // SAFETY: the driver has read as many of each.
        unsafe {
            read(&mut extents, self.extents, self.rank);
            read(&mut it.strides, self.strides, self.rank.saturating_sub(1));
            read(&mut it.steps, self.steps, self.rank);
        }
        Description {
            address: self.address as u64,
            last: extents.map(|extent: u64| extent.wrapping_sub(1) as u32),
            element_size: ELEMENT_SIZES.get(self.data_type as usize).copied().unwrap_or(0),
            interleave: self.interleave,
            ..it
        }
    }
}

pub unsafe fn encode_tiled(call: &Call, map: *mut c_void, tensor: Tensor, box_dims: *const c_uint) -> Status {
    call.forward()?;
    // SAFETY: the driver has read the arguments, and written the map.
    unsafe {
        let mut description = tensor.description();
        read(&mut description.box_dims, box_dims, tensor.rank);
        call.session.runtime.descriptors.add_map(&*map.cast(), description);
    }
    Ok(())
}

pub unsafe fn encode_im2col(
    call: &Call,
    map: *mut c_void,
    tensor: Tensor,
    [lower, upper]: [*const c_int; 2],
    column: [c_uint; 2],
) -> Status {
    call.forward()?;
    // SAFETY: the driver has read the arguments, and written the map.
    unsafe {
        let mut description = Description { kind: Description::IM2COL, ..tensor.description() };
        description.box_dims[..2].copy_from_slice(&column);
        read(&mut description.lower, lower, tensor.rank.saturating_sub(2));
        read(&mut description.upper, upper, tensor.rank.saturating_sub(2));
        call.session.runtime.descriptors.add_map(&*map.cast(), description);
    }
    Ok(())
}

pub unsafe fn replace_address(call: &Call, map: *mut c_void, address: *mut c_void) -> Status {
    if map.is_null() {
        return call.forward();
    }
    // SAFETY: the program passes a tensor map. The driver has yet to judge its alignment.
    let contents = || unsafe { map.cast::<[u64; _]>().read_unaligned() };
    let descriptors = &call.session.runtime.descriptors;
    let before = descriptors.map(&contents());
    call.forward()?;
    before.inspect(|&it| descriptors.add_map(&contents(), Description { address: address as u64, ..it }));
    Ok(())
}

/// A format whose size is not known has texels of at least a byte.
fn texel_size(format: c_uint, channels: c_uint) -> u32 {
    channel_size(format).map_or(1, |size| size.saturating_mul(channels).max(1))
}

/// Creates a texture or a surface. A handle may be used again, so one that cannot be described is entered too.
pub unsafe fn create_object(
    call: &Call,
    handle: *mut u64,
    over: *const CUDA_RESOURCE_DESC,
    is_surface: bool,
) -> Status {
    call.forward()?;
    // SAFETY: the driver has written the one and read the other.
    let (handle, CUDA_RESOURCE_DESC { kind, address, format, channels, sizes, .. }) = unsafe { (*handle, *over) };
    let ([width, height, pitch], element_size) = (sizes.map(|size| size as u64), texel_size(format, channels));
    let mut description = Description { address, element_size, ..UNDESCRIBED };
    match kind {
        CUDA_RESOURCE_DESC::ARRAY => description.kind = Description::ARRAY,
        CUDA_RESOURCE_DESC::LINEAR => {
            description.kind = Description::LINEAR;
            description.last[0] = (width / u64::from(element_size)).saturating_sub(1).try_into().unwrap_or(u32::MAX);
        }
        CUDA_RESOURCE_DESC::PITCHED => {
            description.kind = Description::PITCHED;
            let size = height.saturating_sub(1) * pitch + width * u64::from(element_size);
            if call.session.runtime.allocations.find(address).is_some_and(|it| address + size > it.base + it.size) {
                call.note_gap("a texture over pitched memory is larger than its allocation, and fetches from the rest are not found");
            }
        }
        _ => {}
    }
    call.session.contexts.current(call.session)?.sanitizer.add_object(handle, is_surface, description);
    Ok(())
}

pub unsafe fn create_array(call: &Call, array: *mut CUarray, shape: *const CUDA_ARRAY_DESCRIPTOR) -> Status {
    call.forward()?;
    // SAFETY: the driver has written the one and read the other.
    let (array, CUDA_ARRAY_DESCRIPTOR { width, height, format, channels }) = unsafe { (*array, *shape) };
    add_array(call, array, [width, height, 1], texel_size(format, channels));
    Ok(())
}

pub unsafe fn create_array_3d(call: &Call, array: *mut CUarray, shape: *const CUDA_ARRAY3D_DESCRIPTOR) -> Status {
    call.forward()?;
    // SAFETY: the driver has written the one and read the other.
    let (array, CUDA_ARRAY3D_DESCRIPTOR { width, height, depth, format, channels, .. }) = unsafe { (*array, *shape) };
    add_array(call, array, [width, height, depth], texel_size(format, channels));
    Ok(())
}

fn add_array(call: &Call, array: CUarray, extents: [usize; 3], texel_size: u32) {
    let texels = extents.into_iter().map(|extent| extent.max(1) as u64).fold(1, u64::saturating_mul);
    call.session.runtime.descriptors.add_array(array.0 as u64, texels, texel_size, Stack::capture());
}

/// Like `cuMemFree`, it waits for all work.
pub fn destroy_array(call: &Call, array: CUarray) -> Status {
    let runtime = &call.session.runtime;
    order::wait(call, [runtime.order.tail_of_context(None)])?;
    runtime.descriptors.destroy_array(array.0 as u64, Stack::capture());
    Ok(())
}
