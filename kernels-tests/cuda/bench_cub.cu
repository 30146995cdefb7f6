// The kernels that do the work of CUB's DeviceScan::InclusiveSum and DeviceRadixSort::SortKeys, as CUB tunes them.
// bench/workloads.rs launches them, and supplies what CUB's small set-up kernels would.
#include <cub/device/dispatch/dispatch_radix_sort.cuh>
#include <cub/device/dispatch/dispatch_scan.cuh>

using Plus = cuda::std::plus<>;
using Scan = cub::detail::scan::policy_hub<float, float, float, unsigned, Plus>::MaxPolicy;
using Sort = cub::detail::radix::policy_hub<unsigned, cub::NullType, unsigned>::MaxPolicy;

void *kernels[] = {
    (void *)cub::detail::scan::DeviceScanKernel<Scan, const float *, float *, cub::ScanTileState<float>, Plus,
                                                cub::NullType, unsigned, float, false>,
    (void *)cub::detail::radix_sort::DeviceRadixSortOnesweepKernel<Sort, cub::SortOrder::Ascending, unsigned,
                                                                   cub::NullType, unsigned, int>,
};

#ifdef __CUDA_ARCH__
template <class Policy> constexpr int tile = Policy::BLOCK_THREADS * Policy::ITEMS_PER_THREAD;
static_assert(tile<Scan::ActivePolicy::ScanPolicyT> == 288 * 8, "bench/workloads.rs has these sizes too");
static_assert(tile<Sort::ActivePolicy::OnesweepPolicy> == 384 * 21, "bench/workloads.rs has these sizes too");
#endif
