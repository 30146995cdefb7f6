#include <cstdlib>

extern "C" __global__ void allocate(void **block) { *block = malloc(16); }
