// What each of kernels.cu computes, as plain loops: `scalar KERNEL N ELEMENTS [FILE]`.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int count, char **arguments) {
  const char *name = arguments[1];
  unsigned n = atoi(arguments[2]), elements = atoi(arguments[3]);
  float *a = malloc(4 * elements), *b = malloc(4 * elements);
  void *result = calloc(elements, 4);
  float *out = result;
  unsigned *counts = result;
  for (unsigned i = 0; i < elements; ++i) a[i] = 2, b[i] = 5;

  if (!strncmp(name, "matmul", 6))
    for (unsigned y = 0; y < n; ++y)
      for (unsigned x = 0; x < n; ++x) {
        float sum = 0;
        for (unsigned k = 0; k < n; ++k) sum += a[y * n + k] * b[k * n + x];
        out[y * n + x] = sum;
      }
  if (!strcmp(name, "saxpy"))
    for (unsigned i = 0; i < n; ++i) out[i] = 3 * a[i] + b[i];
  if (!strcmp(name, "stencil"))
    for (unsigned y = 1; y < n - 1; ++y)
      for (unsigned i = y * n + 1; i < y * n + n - 1; ++i) out[i] = a[i - n] + a[i - 1] + a[i + 1] + a[i + n] - 4 * b[i];
  if (!strcmp(name, "reduction"))
    for (unsigned i = 0; i < n; ++i) out[i / 256] += a[i] * b[i];
  if (!strcmp(name, "gather"))
    for (unsigned i = 0; i < n; ++i) out[i] = a[(i * 2654435761u >> 8) % n] * b[i];
  if (!strcmp(name, "histogram"))
    for (unsigned i = 0; i < n; ++i) ++counts[i / 256 * 256 + ((i + (unsigned)a[i]) * 2654435761u >> 24)];
  if (!strcmp(name, "collatz"))
    for (unsigned i = 0; i < n; ++i)
      for (unsigned value = i + 1; value > 1; ++counts[i]) value = value % 2 ? 3 * value + 1 : value / 2;

  FILE *file = count > 4 ? fopen(arguments[4], "wb") : NULL;
  return file && (fwrite(result, 4, elements, file) != elements || fclose(file));
}
