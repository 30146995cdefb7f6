// Each rank fills its share of an array. The odd ranks fill one element too many, and rank 2 leaks its share.
#include <cstdio>
#include <mpi.h>

__global__ void fill(int *share, int len, int value) {
  if (threadIdx.x < len) share[threadIdx.x] = value; // @fill
}

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank, *share, last, sum;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);

  cudaMalloc(&share, 8 * sizeof(int)); // @share
  fill<<<1, 32>>>(share, 8 + rank % 2, rank);
  cudaMemcpy(&last, share + 7, sizeof last, cudaMemcpyDeviceToHost);
  if (rank != 2) cudaFree(share);

  MPI_Reduce(&last, &sum, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
  if (rank == 0) printf("sum %d\n", sum);
  MPI_Finalize();
}
