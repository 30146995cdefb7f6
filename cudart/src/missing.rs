//! The rest of NVIDIA's exports. A program that imports one still starts, and is told by name if it calls it.

use crate::prelude::*;

macro_rules! missing {
    ($($name:ident)*) => {
        export! {$(
            fn $name() -> CUresult { note(lacking(stringify!($name))) }
        )*}
    };
}

/// Queries that a program can do without. They fail too, but the run does not.
macro_rules! optional {
    ($($name:ident)*) => {
        export! {$(
            fn $name() -> CUresult {
                let what = concat!("the CPU device answers \"not supported\" to ", stringify!($name));
                note(complain(what, CUresult::NOT_SUPPORTED))
            }
        )*}
    };
}

optional! { cudaDeviceGetNvSciSyncAttributes cudaGLGetDevices cudaVDPAUGetDevice }

missing! {
    __cudaRegisterHostVar __cudaRegisterUnifiedTable cudaDestroyExternalMemory cudaDestroyExternalSemaphore
    cudaEGLStreamConsumerAcquireFrame cudaEGLStreamConsumerConnect cudaEGLStreamConsumerConnectWithFlags
    cudaEGLStreamConsumerDisconnect cudaEGLStreamConsumerReleaseFrame cudaEGLStreamProducerConnect
    cudaEGLStreamProducerDisconnect cudaEGLStreamProducerPresentFrame cudaEGLStreamProducerReturnFrame
    cudaEventCreateFromEGLSync cudaExternalMemoryGetMappedBuffer cudaExternalMemoryGetMappedMipmappedArray
    cudaFreeMipmappedArray cudaGLMapBufferObject cudaGLMapBufferObjectAsync cudaGLRegisterBufferObject
    cudaGLSetBufferObjectMapFlags cudaGLSetGLDevice cudaGLUnmapBufferObject cudaGLUnmapBufferObjectAsync
    cudaGLUnregisterBufferObject cudaGetMipmappedArrayLevel cudaGraphAddExternalSemaphoresSignalNode
    cudaGraphAddExternalSemaphoresWaitNode cudaGraphConditionalHandleCreate
    cudaGraphExecExternalSemaphoresSignalNodeSetParams cudaGraphExecExternalSemaphoresWaitNodeSetParams
    cudaGraphExternalSemaphoresSignalNodeGetParams cudaGraphExternalSemaphoresSignalNodeSetParams
    cudaGraphExternalSemaphoresWaitNodeGetParams cudaGraphExternalSemaphoresWaitNodeSetParams
    cudaGraphicsEGLRegisterImage cudaGraphicsGLRegisterBuffer cudaGraphicsGLRegisterImage cudaGraphicsMapResources
    cudaGraphicsResourceGetMappedEglFrame cudaGraphicsResourceGetMappedMipmappedArray
    cudaGraphicsResourceGetMappedPointer cudaGraphicsResourceSetMapFlags cudaGraphicsSubResourceGetMappedArray
    cudaGraphicsUnmapResources cudaGraphicsUnregisterResource cudaGraphicsVDPAURegisterOutputSurface
    cudaGraphicsVDPAURegisterVideoSurface cudaImportExternalMemory cudaImportExternalSemaphore cudaMallocMipmappedArray
    cudaMemPoolExportPointer cudaMemPoolExportToShareableHandle cudaMemPoolImportFromShareableHandle
    cudaMemPoolImportPointer cudaMemcpy3DBatchAsync cudaMemcpy3DBatchAsync_ptsz cudaMipmappedArrayGetMemoryRequirements
    cudaMipmappedArrayGetSparseProperties cudaSignalExternalSemaphoresAsync cudaSignalExternalSemaphoresAsync_ptsz
    cudaVDPAUSetVDPAUDevice cudaWaitExternalSemaphoresAsync cudaWaitExternalSemaphoresAsync_ptsz
}

#[cfg(feature = "cuda-12")]
missing! {
    cudaLaunchCooperativeKernelMultiDevice cudaSignalExternalSemaphoresAsync_v2
    cudaSignalExternalSemaphoresAsync_v2_ptsz cudaWaitExternalSemaphoresAsync_v2 cudaWaitExternalSemaphoresAsync_v2_ptsz
}

#[cfg(not(feature = "cuda-12"))]
missing! {
    __cudaGetProcAddress
}
