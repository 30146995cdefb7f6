// Textures and surfaces over arrays whose texels hold their own indices. With an argument, leaves a surface. Prints "ok".
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

#define OK(call) assert((call) == 0)
// Has one thread work out `value`, in which `t` is `object`.
#define EXPECT(object, value, expected)                                                                                \
  do {                                                                                                                 \
    apply<<<1, 1>>>(object, [] __device__(unsigned long long t) -> float { return value; });                           \
    OK(cudaDeviceSynchronize());                                                                                       \
    if (result != (expected)) std::fprintf(stderr, "%s is %g\n", #value, result), std::abort();                        \
  } while (0)

__managed__ float result;

template <class Function> __global__ void apply(unsigned long long object, Function function) {
  result = function(object);
}

static cudaResourceDesc numbered(cudaExtent extent, unsigned flags = 0) {
  cudaResourceDesc resource = {cudaResourceTypeArray};
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  OK(cudaMalloc3DArray(&resource.res.array.array, &format, extent, flags));
  cudaMemcpy3DParms copy = {};
  copy.extent = {extent.width, std::max<size_t>(extent.height, 1), std::max<size_t>(extent.depth, 1)};
  std::vector<float> numbers(extent.width * copy.extent.height * copy.extent.depth);
  std::iota(numbers.begin(), numbers.end(), 0.0f);
  copy.srcPtr = {numbers.data(), extent.width * sizeof(float), extent.width, copy.extent.height};
  copy.dstArray = resource.res.array.array, copy.kind = cudaMemcpyHostToDevice;
  OK(cudaMemcpy3D(&copy));
  return resource;
}

static cudaTextureObject_t texture(cudaResourceDesc resource, cudaTextureFilterMode filter = cudaFilterModePoint,
                                   cudaTextureAddressMode mode = cudaAddressModeClamp, bool normalized = false) {
  cudaTextureDesc how = {{mode, mode, mode}, filter}, same_how;
  how.normalizedCoords = normalized, how.borderColor[0] = -1, how.maxAnisotropy = 3;
  cudaTextureObject_t object;
  cudaResourceDesc same;
  OK(cudaCreateTextureObject(&object, &resource, &how, nullptr));
  OK(cudaGetTextureObjectResourceDesc(&same, object) | cudaGetTextureObjectTextureDesc(&same_how, object));
  assert(same.resType == cudaResourceTypeArray && same.res.array.array == resource.res.array.array);
  assert(same_how.addressMode[2] == mode && same_how.filterMode == filter && same_how.normalizedCoords == normalized);
  assert(same_how.readMode == cudaReadModeElementType && same_how.borderColor[0] == -1 && same_how.maxAnisotropy == 3);
  return object;
}

static cudaSurfaceObject_t surface(cudaExtent extent, unsigned flags = 0) {
  cudaResourceDesc resource = numbered(extent, flags | cudaArraySurfaceLoadStore), same;
  cudaSurfaceObject_t object;
  OK(cudaCreateSurfaceObject(&object, &resource));
  OK(cudaGetSurfaceObjectResourceDesc(&same, object));
  assert(same.res.array.array == resource.res.array.array);
  return object;
}

__device__ float digits(float4 four) { return four.x * 1e6f + four.y * 1e4f + four.z * 100 + four.w; }

int main(int count, char **) {
  const cudaSurfaceObject_t plane = surface({4, 3, 0});
  if (count > 1) {
    apply<<<1, 1>>>(plane, [] __device__(unsigned long long t) { return surf2Dread<float>(t, 16, 0); });
    assert(cudaDeviceSynchronize() == cudaErrorIllegalAddress);
    return std::puts("ok") < 0;
  }
  const cudaResourceDesc line = numbered({8, 0, 0}), volume = numbered({4, 3, 2});
  EXPECT(texture(line, cudaFilterModeLinear), tex1D<float>(t, 2.75f), 2.25f);
  EXPECT(texture(line, cudaFilterModePoint, cudaAddressModeWrap, true), tex1D<float>(t, 1.25f), 2);
  EXPECT(texture(line, cudaFilterModePoint, cudaAddressModeMirror, true), tex1D<float>(t, 1.3f), 5);
  EXPECT(texture(numbered({4, 3, 0})), tex2DLod<float>(t, 1.5f, 9, 0), 9);
  EXPECT(texture(numbered({4, 3, 0}, cudaArrayTextureGather)), digits(tex2Dgather<float4>(t, 2, 1)), 5060201);
  EXPECT(texture(volume), tex3D<float>(t, 3.5f, 1.5f, 1.5f), 19);
  EXPECT(texture(volume, cudaFilterModeLinear), tex3D<float>(t, 1, 1.75f, 1.25f), 0.5f + 4 * 1.25f + 12 * 0.75f);
  EXPECT(texture(volume, cudaFilterModePoint, cudaAddressModeBorder), tex3D<float>(t, 0, 0, 2), -1);
  EXPECT(texture(numbered({4, 0, 3}, cudaArrayLayered)), tex1DLayered<float>(t, 1.5f, 7), 9);
  EXPECT(texture(numbered({4, 3, 2}, cudaArrayLayered), cudaFilterModeLinear), tex2DLayered<float>(t, 1, 1, 1), 14.5f);

  // On each face, the texel in the first row and the second column.
  const cudaTextureObject_t cube = texture(numbered({2, 2, 6}, cudaArrayCubemap));
  EXPECT(cube, digits({0, texCubemap<float>(t, 2, 1, -1), texCubemap<float>(t, -2, 1, 1), texCubemap<float>(t, 1, 2, -1)}),
         10509);
  EXPECT(cube, digits({0, texCubemap<float>(t, 1, -2, 1), texCubemap<float>(t, 1, 1, 2), texCubemap<float>(t, -1, 1, -2)}),
         131721);
  EXPECT(texture(numbered({2, 2, 12}, cudaArrayCubemap | cudaArrayLayered)), texCubemapLayered<float>(t, -2, 1, 1, 1), 29);
  OK(cudaDestroyTextureObject(cube));
  assert(cudaDestroyTextureObject(cube) == cudaErrorInvalidValue && cudaDestroyTextureObject(plane) == cudaErrorInvalidValue);

  EXPECT(plane, digits(surf2Dread<float4>(t, 0, 1)), 4050607);
  EXPECT(plane, surf2Dread<float>(t, 400, -3, cudaBoundaryModeClamp), 3);
  EXPECT(plane, surf2Dread<float>(t, 4, 3, cudaBoundaryModeZero), 0);
  EXPECT(plane, (surf2Dwrite(float2{50, 60}, t, 8, 2), surf2Dwrite(7.0f, t, 16, 1, cudaBoundaryModeZero), 0), 0);
  EXPECT(plane, digits(surf2Dread<float4>(t, 0, 2)), 8095060);
  EXPECT(surface({4, 0, 0}), surf1Dread<unsigned char>(t, 7), 0x3f);
  EXPECT(surface({4, 3, 2}), surf3Dread<float>(t, 4, 2, 1), 21);
  EXPECT(surface({4, 0, 3}, cudaArrayLayered), surf1DLayeredread<float>(t, 4, 2), 9);
  EXPECT(surface({4, 3, 2}, cudaArrayLayered), surf2DLayeredread<float>(t, 8, 1, 1), 18);
  OK(cudaDestroySurfaceObject(plane));
  std::puts("ok");
}
