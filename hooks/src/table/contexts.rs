//! The hooked functions that start the driver, and that retain and destroy contexts.

use crate::contexts;

crate::call::hooks! { |call|
    cuInit(flags) => contexts::initialize(call, flags);

    cuDevicePrimaryCtxRetain(context, device) => contexts::retain(call, context, device);
    cuDevicePrimaryCtxRelease_v1(device) => contexts::release(call, device);
    cuDevicePrimaryCtxRelease(device) => contexts::release(call, device);
    cuDevicePrimaryCtxReset_v1(device) => contexts::reset(call, device);
    cuDevicePrimaryCtxReset(device) => contexts::reset(call, device);
    cuCtxDestroy(context) => contexts::destroy(call, context);
    cuCtxDetach(context) => contexts::detach(call, context);
    cuGreenCtxDestroy(green) => contexts::destroy_green(call, green);
}
