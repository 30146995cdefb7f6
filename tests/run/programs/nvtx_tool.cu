// Another NVTX tool, which says what it is told and has handles of its own.
#define NVTX_NO_IMPL
#include <cstdio>
#include <nvtx3/nvToolsExtMem.h>

static void mark(const char *text) { std::printf("tool: %s\n", text); }
static intptr_t register_heap(void *, void *) { return std::puts("tool: heap"), 0x77; }
static void reset_heap(void *, intptr_t heap) { std::printf("tool: reset %#lx\n", heap); }

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t tables) {
  NvtxFunctionTable table;
  unsigned size;
  auto callbacks = static_cast<const NvtxExportTableCallbacks *>(tables(NVTX_ETID_CALLBACKS));
  callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_MarkA] = reinterpret_cast<NvtxFunctionPointer>(mark);
  return 1;
}

extern "C" int InitializeInjectionNvtxExtension(void *info) {
  auto module = static_cast<nvtxExtModuleInfo_t *>(info);
  module->segments[0].functionSlots[NVTX3EXT_CBID_nvtxMemHeapRegister] = reinterpret_cast<intptr_t>(register_heap);
  module->segments[0].functionSlots[NVTX3EXT_CBID_nvtxMemHeapReset] = reinterpret_cast<intptr_t>(reset_heap);
  return 1;
}
