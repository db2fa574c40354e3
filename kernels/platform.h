// What the kernels need of their compiler. They are written in the part of CUDA that is also C, and
// include no header of NVIDIA's, so NVRTC alone makes the PTX and any C compiler makes the stand-in.
#pragma once

typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

// Threads in a block, for every kernel. gocore/internal/cuda has the same number.
#define THREADS 256
#define ALIGNED(bytes) __attribute__((aligned(bytes)))

#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define SHARED(type, name) extern __shared__ type name[]
#define KERNEL(name, Arguments) \
    extern "C" __global__ void __launch_bounds__(THREADS) name(const Arguments a)

INLINE float from_half(u16 bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
}

INLINE u16 to_half(float x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
#else
#include "standin/intrinsics.h"
#endif
