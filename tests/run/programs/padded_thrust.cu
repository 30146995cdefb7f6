// Thrust's algorithms that copy padding and partly filled tiles. None of that reaches a result.
#include <thrust/device_vector.h>
#include <thrust/equal.h>
#include <thrust/extrema.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/set_operations.h>
#include <thrust/sort.h>
#include <vector>

#include "scenarios.h"

struct Padded {
  char tag;
  long long weight;
  __host__ __device__ bool operator<(const Padded &other) const { return weight < other.weight; }
};

static void algorithms() {
  for (int count : {1, 37, 5001}) {
    std::vector<int> thirds(count);
    std::vector<Padded> records(count);
    for (int i = 0; i < count; ++i) records[i] = {'a', -(thirds[i] = i / 3)};
    thrust::device_vector<int> keys(thirds), same(thirds), unique(count);
    thrust::device_vector<double> ones(std::vector<double>(count, 1)), sums(count);
    thrust::device_vector<Padded> padded(records);
    EXPECT(thrust::equal(keys.begin(), keys.end(), same.begin()));
    EXPECT(*thrust::max_element(keys.begin(), keys.end()) == thirds.back());
    auto ends = thrust::reduce_by_key(keys.begin(), keys.end(), ones.begin(), unique.begin(), sums.begin());
    EXPECT(ends.first - unique.begin() == thirds.back() + 1 && sums[0] == (count > 1 ? 3 : 1));
    thrust::inclusive_scan(ones.begin(), ones.end(), sums.begin());
    EXPECT(sums.back() == count);
    thrust::sort(keys.begin(), keys.end(), thrust::greater<int>());
    thrust::sort(padded.begin(), padded.end());
    EXPECT(keys[0] == thirds.back() && Padded(padded[0]).weight == -thirds.back());
  }
}

static void sets() {
  thrust::device_vector<int> odd(std::vector<int>{1, 3, 5}), low(std::vector<int>{1, 2, 3}), both(3);
  EXPECT(thrust::set_intersection(odd.begin(), odd.end(), low.begin(), low.end(), both.begin()) - both.begin() == 2);
}

int main(int count, char **arguments) {
  return run_scenarios(count, arguments, {{"algorithms", algorithms}, {"sets", sets}});
}
