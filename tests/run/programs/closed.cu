// Stands in for a closed library of NVIDIA's, which has a stripped static runtime (-DLIBRARY), and for a user of it.
#ifdef LIBRARY
static __attribute__((noinline)) int devices() {
  int count = 0;
  cudaGetDeviceCount(&count);
  return count;
}

#ifdef PROBES
static int at_load = devices();
#endif

extern "C" int cufftGetVersion() { return 1 + devices(); }
extern "C" __attribute__((noinline)) int cufftCreate() { return 2 + devices(); }
extern "C" int cufftPlan1d() { return 3 + cufftCreate(); }
#else
#include <dlfcn.h>

#include <cstdio>

// closed LIBRARY FUNCTION...
int main(int argc, char **argv) {
  void *library = dlopen(argv[1], RTLD_NOW);
  for (int i = 2; i < argc; ++i) ((int (*)())dlsym(library, argv[i]))();
  if (library && !cudaFree(nullptr)) puts("ok");
}
#endif
