//! The rest of NVIDIA's exports, in CUDA 12 and 13. A program that imports one still starts, and is told by name if it
//! calls it. Most are private, and are here so that NVIDIA's `libcublas` still loads when it is opened by its path.

ptxsan_cublas_core::missing! { "cublasLt";
    [""] {
        AlgoCharacteristicGetAttribute ClearNvjetCache CtxInit EmulationDescCreate EmulationDescDestroy
        EmulationDescGetAttribute EmulationDescInit_internal EmulationDescSetAttribute GetEnvironmentMode
        GroupedMatrixLayoutCreate GroupedMatrixLayoutInit_internal HeuristicLutSerializeEntry HeuristicsCacheCreate
        HeuristicsCacheDestroy HeuristicsCacheGet HeuristicsCachePut LegacyGemmACC LegacyGemmBII LegacyGemmBSS
        LegacyGemmCCC LegacyGemmDDD LegacyGemmHHH LegacyGemmHSH LegacyGemmHSS LegacyGemmSSS LegacyGemmTSS LegacyGemmTST
        LegacyGemmUtilizationCCC LegacyGemmUtilizationDDD LegacyGemmUtilizationZZZ LegacyGemmZZZ
        MatmulAlgoCapGetAttribute MatmulAlgoConfigGetAttributeRange MatrixTransform MatrixTransformDescCreate
        MatrixTransformDescDestroy MatrixTransformDescGetAttribute MatrixTransformDescInit_internal
        MatrixTransformDescSetAttribute SetEnvironmentMode ShutdownCtx _for_cublas_BII _for_cublas_BSS _for_cublas_CCC
        _for_cublas_DDD _for_cublas_HHH _for_cublas_HSH _for_cublas_HSS _for_cublas_SSS _for_cublas_TSS _for_cublas_TST
        _for_cublas_ZZZ
    }
    ["Matmul" "MatmulAlgoCapGetAttribute" "MatmulAlgoCheck" "MatmulAlgoGetHeuristic" "MatmulAlgoGetIds"
        "MatmulAlgoInit"] {
        ACC BII BSB BSS CCC DDD HHH HSH HSS KCC KCK SSS TSS TST VCC VCV ZZZ
    }
}
