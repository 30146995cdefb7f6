// Its kernels run unchecked, since the test names it as one of NVIDIA's libraries.
namespace at::native {
__global__ void operation() {}
}
__global__ void unknown() {}

extern "C" void launch_closed(bool is_torch_operator) {
  is_torch_operator ? at::native::operation<<<1, 1>>>() : unknown<<<1, 1>>>();
}
