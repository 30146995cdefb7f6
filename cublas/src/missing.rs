//! The rest of NVIDIA's exports, in CUDA 12 and 13. A program that imports one still starts, and is told by name if it
//! calls it.

ptxsan_cublas_core::missing! { "cublas";
    [""] {
        Alloc Cbdmm CgelsBatched CgeqrfBatched CgetrfBatched CgetriBatched CgetrsBatched CmatinvBatched Ctpttr Ctrttp
        Dasum Daxpy Dbdmm Dcopy Ddot DgelsBatched Dgemm Dgemv DgeqrfBatched Dger DgetrfBatched DgetriBatched
        DgetrsBatched DmatinvBatched Dnrm2 Drot Dscal Dswap Dtpttr Dtrttp Free GetBackdoor
        GetEmulationSpecialValuesSupport GetEnvironmentMode GetError GetFixedPointEmulationMantissaBitCountPointer
        GetFixedPointEmulationMantissaBitOffset GetFixedPointEmulationMantissaControl
        GetFixedPointEmulationMaxMantissaBitCount GetVersion Idamax Idamin Init Isamax Isamin RotgEx RotmgEx Sasum Saxpy
        Sbdmm Scopy Sdot SetBackdoor SetBackdoorEx SetEmulationSpecialValuesSupport SetEnvironmentMode
        SetFixedPointEmulationMantissaBitCountPointer SetFixedPointEmulationMantissaBitOffset
        SetFixedPointEmulationMantissaControl SetFixedPointEmulationMaxMantissaBitCount SetKernelStream SgelsBatched
        Sgemm Sgemv SgeqrfBatched Sger SgetrfBatched SgetriBatched SgetrsBatched Shutdown SmatinvBatched Snrm2 Srot
        Sscal Sswap Stpttr Strttp Uint8gemmBias Xerbla XtCgemm XtChemm XtCher2k XtCherk XtCherkx XtCreate XtCspmm
        XtCsymm XtCsyr2k XtCsyrk XtCsyrkx XtCtrmm XtCtrsm XtDestroy XtDeviceSelect XtDgemm XtDspmm XtDsymm XtDsyr2k
        XtDsyrk XtDsyrkx XtDtrmm XtDtrsm XtGetBlockDim XtGetNumBoards XtGetPinningMemMode XtMaxBoards XtSetBlockDim
        XtSetCpuRatio XtSetCpuRoutine XtSetPinningMemMode XtSgemm XtSspmm XtSsymm XtSsyr2k XtSsyrk XtSsyrkx XtStrmm
        XtStrsm XtZgemm XtZhemm XtZher2k XtZherk XtZherkx XtZspmm XtZsymm XtZsyr2k XtZsyrk XtZsyrkx XtZtrmm XtZtrsm
        Zbdmm ZgelsBatched ZgeqrfBatched ZgetrfBatched ZgetriBatched ZgetrsBatched ZmatinvBatched Ztpttr Ztrttp
    }
    ["" "_64"] {
        Cdgmm Cgeam Cgemm3m Cgemm3mBatched Cgemm3mEx Cgemm3mStridedBatched CgemmBatched CgemmEx CgemmStridedBatched
        CgemvBatched CgemvStridedBatched Cherk3mEx CherkEx Cherkx Csyrk3mEx CsyrkEx Csyrkx CtrsmBatched Ddgmm
        DgemmGroupedBatched Dsyrkx DtrsmBatched GemmGroupedBatchedEx HSHgemvBatched HSHgemvStridedBatched HSSgemvBatched
        HSSgemvStridedBatched RotmEx Sdgmm SgemmGroupedBatched Ssyrkx StrsmBatched TSSgemvBatched TSSgemvStridedBatched
        TSTgemvBatched TSTgemvStridedBatched Zdgmm Zgeam Zgemm3m ZgemmBatched ZgemmStridedBatched ZgemvBatched
        ZgemvStridedBatched Zherkx Zsyrkx ZtrsmBatched
    }
    ["" "_v2"] {
        Crotg Drotg Drotmg Srotg Srotmg Zrotg
    }
    ["" "_v2" "_v2_64"] {
        Caxpy Ccopy Cdotc Cdotu Cgbmv Cgemm Cgemv Cgerc Cgeru Chbmv Chemm Chemv Cher Cher2 Cher2k Cherk Chpmv Chpr Chpr2
        Crot Cscal Csrot Csscal Cswap Csymm Csyr2k Csyrk Ctbmv Ctbsv Ctpmv Ctpsv Ctrmm Ctrmv Ctrsm Ctrsv Dgbmv Drotm
        Dsbmv Dspmv Dspr Dspr2 Dsymm Dsymv Dsyr Dsyr2 Dsyr2k Dsyrk Dtbmv Dtbsv Dtpmv Dtpsv Dtrmm Dtrmv Dtrsm Dtrsv
        Dzasum Dznrm2 Icamax Icamin Izamax Izamin Scasum Scnrm2 Sgbmv Srotm Ssbmv Sspmv Sspr Sspr2 Ssymm Ssymv Ssyr
        Ssyr2 Ssyr2k Ssyrk Stbmv Stbsv Stpmv Stpsv Strmm Strmv Strsm Strsv Zaxpy Zcopy Zdotc Zdotu Zdrot Zdscal Zgbmv
        Zgemm Zgemv Zgerc Zgeru Zhbmv Zhemm Zhemv Zher Zher2 Zher2k Zherk Zhpmv Zhpr Zhpr2 Zrot Zscal Zswap Zsymm Zsyr2k
        Zsyrk Ztbmv Ztbsv Ztpmv Ztpsv Ztrmm Ztrmv Ztrsm Ztrsv
    }
    ["_v2" "_v2_64"] {
        Csymv Csyr2 Csyr Zsymv Zsyr2 Zsyr
    }
}
