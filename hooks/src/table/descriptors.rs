//! The hooked functions that make tensor maps, textures, surfaces and CUDA arrays.

use crate::descriptors::{self, Tensor};

crate::call::hooks! { |call|
    cuTensorMapEncodeTiled(map, data_type, rank, address, extents, strides, box_dims, steps, interleave, _, _, _)
        => descriptors::encode_tiled(call, map, Tensor { data_type, rank, address, extents, strides, steps, interleave },
            box_dims);
    cuTensorMapEncodeIm2col(map, data_type, rank, address, extents, strides, lower, upper, channels, pixels, steps,
        interleave, _, _, _)
        => descriptors::encode_im2col(call, map, Tensor { data_type, rank, address, extents, strides, steps, interleave },
            [lower, upper], [channels, pixels]);
    cuTensorMapReplaceAddress(map, address) => descriptors::replace_address(call, map, address);

    cuTexObjectCreate(handle, resource, _, _) => descriptors::create_object(call, handle, resource, false);
    cuSurfObjectCreate(handle, resource) => descriptors::create_object(call, handle, resource, true);

    cuArrayCreate(array, shape) => descriptors::create_array(call, array, shape);
    cuArray3DCreate(array, shape) => descriptors::create_array_3d(call, array, shape);
    cuArrayDestroy(array) => descriptors::destroy_array(call, array);
}
