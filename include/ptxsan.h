/* Lets an allocator tell ptxsan how it divides device, managed or pinned memory. For host code in C or C++.
 *
 * Under `ptxsan run` these calls reach ptxsan. Anywhere else they do nothing, and there is nothing to link.
 * Define PTXSAN_DISABLE to compile them out. Memory that CUDA does not know is ignored.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef PTXSAN_H
#define PTXSAN_H

#include <stddef.h>

#if defined(__linux__) && defined(__GNUC__) && !defined(PTXSAN_DISABLE)

/* A weak reference, since a C library before glibc 2.34 has dlsym only with -ldl. */
static void *ptxsan_dlsym_(void *, const char *) __attribute__((weakref("dlsym")));

static __inline__ void ptxsan_declare_(int what, size_t address, size_t size) {
  static void *entry;
  static int looked;
  void (*declare)(int, size_t, size_t);
  void *found;
  if (!__atomic_load_n(&looked, __ATOMIC_ACQUIRE)) {
    void *(*volatile look_up)(void *, const char *) = ptxsan_dlsym_;
    if (look_up) __atomic_store_n(&entry, look_up(NULL, "__ptxsan_declare"), __ATOMIC_RELAXED);
    __atomic_store_n(&looked, 1, __ATOMIC_RELEASE);
  }
  found = __atomic_load_n(&entry, __ATOMIC_RELAXED);
  __builtin_memcpy(&declare, &found, sizeof declare);
  if (declare) declare(what, address, size);
}

#else

static __inline void ptxsan_declare_(int what, size_t address, size_t size) {
  (void)what, (void)address, (void)size;
}

#endif

/* GCC would otherwise warn that the bytes may be read uninitialized. */
#if defined(__GNUC__) && __GNUC__ >= 11 && !defined(__clang__)
#define PTXSAN_FUNCTION_ __attribute__((__access__(__none__, 1))) static __inline void
#else
#define PTXSAN_FUNCTION_ static __inline void
#endif

#ifdef __cplusplus
#define PTXSAN_NUMBER_(pointer) reinterpret_cast<size_t>(pointer)
#else
#define PTXSAN_NUMBER_(pointer) ((size_t)(pointer))
#endif

/* These bytes are a piece that the pool has handed out. Inside a live piece, they are a piece of that one. */
PTXSAN_FUNCTION_ ptxsan_pool_alloc(const void *address, size_t size) {
  ptxsan_declare_(0, PTXSAN_NUMBER_(address), size);
}

/* The piece that starts here is free. Kernels that are already queued may still use it. Null is ignored. */
PTXSAN_FUNCTION_ ptxsan_pool_free(const void *address) {
  ptxsan_declare_(1, PTXSAN_NUMBER_(address), 0);
}

/* These bytes may not be used. Poison a new block, so that a use of what was never handed out is found. */
PTXSAN_FUNCTION_ ptxsan_poison(const void *address, size_t size) {
  ptxsan_declare_(2, PTXSAN_NUMBER_(address), size);
}

/* These bytes may be used again. */
PTXSAN_FUNCTION_ ptxsan_unpoison(const void *address, size_t size) {
  ptxsan_declare_(3, PTXSAN_NUMBER_(address), size);
}

/* Every piece inside these bytes is free, and the rest is poisoned: an arena starts over. */
PTXSAN_FUNCTION_ ptxsan_pool_reset(const void *address, size_t size) {
  ptxsan_declare_(4, PTXSAN_NUMBER_(address), size);
}

#endif
