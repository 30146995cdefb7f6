// The kernels of the detection matrix. Each makes one kind of access, by one route, to one kind of object. Its
// arguments decide whether that is a fault, so a case and its correct twin are the same code.
// source.rs appends a KERNEL line for each combination. It finds the line of an access by its @mark.

#define INLINE static __device__ __forceinline__
#define PATTERN 0x3c003c00u

// What a kernel leaves for the host. Indices and lengths are in words throughout.
struct Results {
  unsigned read[128], after[128];
  unsigned *table;
};

struct Case {
  unsigned *object, *neighbour; // only where the host allocates them
  const unsigned *fresh;        // what a write stores
  Results *results;
  long index;
  long window;   // where the twin's access is; those words are filled before it and copied out after it
  long jump;     // if not 0, the index also jumps: to the next object if 1, else to the previous one
  int is_stale;  // the object has ended before the access
  int is_reused; // an object like it has been made since one ended
};

INLINE unsigned shared_address(const void *p) { return __cvta_generic_to_shared(p); }

// Accesses

template <int words, bool warp = false> struct Access {
  static constexpr int span = words;
  static constexpr bool by_warp = warp;
};
#define RUN template <bool in_shared> INLINE void run(unsigned *p, const unsigned *fresh, unsigned *read)

struct load : Access<1> {
  RUN { *read = *p; } // @load
};

struct store : Access<1> {
  RUN { *p = *fresh; } // @store
};

struct atomic : Access<1> {
  RUN { *read = atomicAdd(p, 1); } // @atomic
};

struct vector_load : Access<4> {
  RUN { *(uint4 *)read = *(uint4 *)p; } // @vector_load
};

struct vector_store : Access<4> {
  RUN { *(uint4 *)p = *(const uint4 *)fresh; } // @vector_store
};

struct vector_atomic : Access<4> {
  RUN { *(float4 *)read = atomicAdd((float4 *)p, make_float4(1, 1, 1, 1)); } // @vector_atomic
};

INLINE void copy_async(unsigned *to, const unsigned *from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 16; cp.async.wait_all;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)) : "memory");
}

struct cp_async_source : Access<4> {
  RUN {
    __shared__ uint4 staged;
    copy_async((unsigned *)&staged, p); // @cp_async_source
    *(uint4 *)read = staged;
  }
};

struct cp_async_destination : Access<4> {
  RUN { copy_async(p, fresh); } // @cp_async_destination
};

#define WAIT_FOR(barrier) "again: mbarrier.try_wait.parity.shared.b64 done, [" barrier "], 0; @!done bra again;"

INLINE void bulk_in(unsigned *to, const unsigned *from) {
  __shared__ unsigned long long barrier;
  asm volatile("{ .reg .pred done; mbarrier.init.shared.b64 [%2], 1; fence.proxy.async;"
               "mbarrier.arrive.expect_tx.shared.b64 _, [%2], 32;"
               "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 32, [%2];"
               WAIT_FOR("%2") "}" ::"r"(shared_address(to)), "l"(__cvta_generic_to_global(from)),
               "r"(shared_address(&barrier)) : "memory");
}

INLINE void bulk_out(unsigned *to, const unsigned *from) {
  asm volatile("fence.proxy.async; cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 32;"
               "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::"l"(__cvta_generic_to_global(to)),
               "r"(shared_address(from)) : "memory");
}

INLINE void copy(unsigned *to, const unsigned *from, int words) {
#pragma unroll 1
  for (int i = 0; i < words; ++i) to[i] = from[i];
}

struct bulk_source : Access<8> {
  RUN {
    __shared__ __align__(16) unsigned staged[span];
    in_shared ? bulk_out(read, p) : bulk_in(staged, p); // @bulk_source
    if (!in_shared) copy(read, staged, span);
  }
};

struct bulk_destination : Access<8> {
  RUN {
    __shared__ __align__(16) unsigned staged[span];
    if (!in_shared) copy(staged, fresh, span);
    in_shared ? bulk_in(p, fresh) : bulk_out(p, staged); // @bulk_destination
  }
};

#define ROW "r"(shared_address(p + threadIdx.x % 8 * 4))

struct ldmatrix : Access<32, true> {
  RUN { asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(read[threadIdx.x]) : ROW : "memory"); } // @ldmatrix
};

struct stmatrix : Access<32, true> {
  RUN { asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" ::ROW, "r"(fresh[threadIdx.x]) : "memory"); } // @stmatrix
};

// A tile of 16 x 16 halves, through what <mma.h> calls: that header would double the time to compile.
INLINE void move_tile(unsigned *to, const unsigned *from) {
  int fragment[4];
  __hmma_m16n16k16_ld_c_f16(fragment, (const int *)from, 16, 0);
  __hmma_m16n16k16_st_c_f16((int *)to, fragment, 16, 0);
}

struct wmma_load : Access<128, true> {
  RUN { move_tile(read, p); } // @wmma_load
};

struct wmma_store : Access<128, true> {
  RUN { move_tile(p, fresh); } // @wmma_store
};

INLINE void pass_barrier(unsigned *barrier) {
  asm volatile("{ .reg .pred done; mbarrier.init.shared.b64 [%0], 1; mbarrier.arrive.shared.b64 _, [%0];"
               WAIT_FOR("%0") "mbarrier.inval.shared.b64 [%0]; }" ::"r"(shared_address(barrier)) : "memory");
}

struct mbarrier : Access<2> {
  RUN {
    pass_barrier(p); // @mbarrier
    *read = *fresh;
  }
};

// Routes

// The compiler no longer knows the pointer's space. It is still plain to see in the PTX.
INLINE unsigned *generic(unsigned *p) {
  asm volatile("mov.u64 %0, %0;" : "+l"(p));
  return p;
}

struct direct {
  template <class A, bool in_shared> INLINE void reach(const Case &c, unsigned *p, long index) {
    A::template run<in_shared>(p + index, c.fresh, c.results->read);
  }
};

template <class A, bool in_shared>
__device__ __noinline__ void callee(unsigned *p, long index, const unsigned *fresh, unsigned *read) {
  A::template run<in_shared>(p + index, fresh, read);
}

struct call {
  template <class A, bool in_shared> INLINE void reach(const Case &c, unsigned *p, long index) {
    callee<A, in_shared>(generic(p), index, c.fresh, c.results->read);
  }
};

struct loaded {
  template <class A, bool in_shared> INLINE void reach(const Case &c, unsigned *p, long index) {
    unsigned *volatile *table = &c.results->table;
    *table = p;
    A::template run<in_shared>(*table + index, c.fresh, c.results->read);
  }
};

// An index that happens to land on `target`. It is searched for, since `p + (target - p)` would be a correct program.
__device__ __noinline__ long wild_index(const unsigned *p, const unsigned *target) {
  long index = -(1l << 40);
#pragma unroll 1
  for (long step = 1l << 40; step > 0; step /= 2)
    if ((long)p + 4 * (index + step) <= (long)target) index += step;
  return index;
}

// The access, with its window filled before it and copied out after it.
template <class A, class Route, bool in_shared = false, bool fills = true>
INLINE void use(const Case &c, unsigned *p, const unsigned *next, const unsigned *previous, bool is_stale) {
  const int first = A::by_warp ? threadIdx.x : 0, step = A::by_warp ? 32 : 1;
#pragma unroll 1
  for (int i = first; fills && !is_stale && i < A::span; i += step) p[c.window + i] = PATTERN + c.window + i;
  if (A::by_warp) __syncwarp();
  Route::template reach<A, in_shared>(c, p, c.index + (c.jump ? wild_index(p, c.jump == 1 ? next : previous) : 0));
  if (A::by_warp) __syncwarp();
#pragma unroll 1
  for (int i = first; !is_stale && i < A::span; i += step) c.results->after[i] = p[c.window + i];
}

// Objects. One that has neighbours lies between them, in whichever order they are laid out.

#define CASE template <class A, class Route> __device__ __forceinline__ void
#define THREE(space, name, words) space __align__(32) unsigned name##_previous[words], name[words], name##_next[words]
#define LARGE 256
#define SMALL 16

CASE parameter(const Case &c) { use<A, Route>(c, c.object, c.neighbour, c.neighbour, c.is_stale); }

#ifdef IS_device_variable
THREE(__device__, variable, LARGE);
CASE device_variable(const Case &c) { use<A, Route>(c, variable, variable_next, variable_previous, false); }
#endif

#ifdef IS_managed_variable
THREE(__managed__, variable, LARGE);
CASE managed_variable(const Case &c) { use<A, Route>(c, variable, variable_next, variable_previous, false); }
#endif

#ifdef IS_constant_variable
#define FOUR(i) PATTERN + i, PATTERN + i + 1, PATTERN + i + 2, PATTERN + i + 3
__constant__ __align__(32) unsigned previous[SMALL], variable[SMALL] = {FOUR(0), FOUR(4), FOUR(8), FOUR(12)}, next[SMALL];
CASE constant_variable(const Case &c) { use<A, Route, false, false>(c, variable, next, previous, false); }
#endif

CASE heap(const Case &c) {
  // A block is aligned to 16 bytes, and a tile must be to 32. So tiles are not tried here.
  const size_t size = 4 * LARGE;
  if (c.is_reused && !c.is_stale) free(generic((unsigned *)malloc(size)));
  unsigned *p = (unsigned *)malloc(size), *neighbour = (unsigned *)malloc(size);
  if (c.is_stale) free(p);
  unsigned *successor = c.is_stale && c.is_reused ? generic((unsigned *)malloc(size)) : nullptr;
  use<A, Route>(c, p, neighbour, neighbour, c.is_stale);
  if (!c.is_stale) free(p);
  free(neighbour), free(successor);
}

CASE static_shared(const Case &c) {
  THREE(__shared__, array, LARGE);
  use<A, Route, true>(c, array, array_next, array_previous, false);
}

CASE dynamic_shared(const Case &c) {
  __shared__ __align__(32) unsigned next[LARGE], previous[LARGE];
  extern __shared__ __align__(32) unsigned dynamic[];
  use<A, Route, true>(c, dynamic, next, previous, false);
}

INLINE void wait_for_cluster() { __cluster_barrier_arrive(), __cluster_barrier_wait(); }
INLINE unsigned *of_other_block(unsigned *p) { return (unsigned *)__cluster_map_shared_rank(p, 1); }

CASE cluster_shared(const Case &c) {
  THREE(__shared__, array, LARGE);
  wait_for_cluster();
  if (blockIdx.x == 0)
    use<A, Route, true>(c, of_other_block(array), of_other_block(array_next), of_other_block(array_previous), false);
  wait_for_cluster();
}

// The array is all of this function's frame, and its neighbour is in the caller's.
template <class A, class Route> __device__ __noinline__ unsigned *owner(const Case c, unsigned *neighbour) {
  __align__(32) unsigned array[SMALL];
  if (!c.is_stale) use<A, Route>(c, array, neighbour, neighbour, false);
  return generic(array);
}

CASE local_frame(const Case &c) {
  __align__(32) unsigned neighbour[SMALL];
  unsigned *escaped = owner<A, Route>(c, neighbour);
  if (c.is_stale) use<A, Route>(c, escaped, neighbour, neighbour, true);
}

CASE local_array(const Case &c) {
  THREE(, array, SMALL);
  use<A, Route>(c, array, array_next, array_previous, false);
}

#ifdef IS_cluster_shared
#define DIMENSIONS __cluster_dims__(2)
#else
#define DIMENSIONS
#endif
#define KERNEL(object, access, route)                                                                                  \
  extern "C" __global__ void DIMENSIONS access##_##route(const Case c) { object<access, route>(c); }

