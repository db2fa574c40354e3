// CUDA's built-ins, for kernels that are compiled as C.
#pragma once
#include <math.h>
#include <stddef.h>

typedef struct { u32 x, y, z; } Index;
extern Index threadIdx, blockIdx;
extern void *block_memory;

void __syncthreads(void);
int __syncthreads_or(int predicate);
u32 __shfl_sync(u32 mask, u32 value, u32 from);
u32 shuffle_bits(u32 mask, u32 value, u32 step);
void enrol(const char *name, void (*run)(const void *), size_t size);

#define INLINE static inline
#define UNROLL
#define ROLLED
#define SHARED(type, name) type *name = block_memory
#define KERNEL(name, Arguments)                                                           \
    static void name(const Arguments a);                                                  \
    static void run_##name(const void *a) { name(*(const Arguments *)a); }                \
    __attribute__((constructor)) static void enrol_##name(void) {                         \
        enrol(#name, run_##name, sizeof(Arguments));                                      \
    }                                                                                     \
    static void name(const Arguments a)

typedef union { float real; u32 bits; } Word;

INLINE float __uint_as_float(u32 bits) { return (Word){.bits = bits}.real; }
INLINE u32 __float_as_uint(float real) { return (Word){.real = real}.bits; }

INLINE float shuffle_real(u32 mask, float value, u32 step) {
    return __uint_as_float(shuffle_bits(mask, __float_as_uint(value), step));
}
#define __shfl_xor_sync(mask, value, step) \
    _Generic(value, float: shuffle_real, u32: shuffle_bits)(mask, value, step)

#define __ffs __builtin_ffs
#define __popc __builtin_popcount

INLINE const void *row_address(const char *first, u32 row, u32 stride) {
    return first + (u64)row * stride;
}

INLINE u32 thread_index(void) { return threadIdx.x; }

INLINE float from_half(u16 bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                : ldexpf(fraction, -24);
    return bits >> 15 ? -size : size;
}

INLINE u16 to_half(float x) {
    u32 sign = __float_as_uint(x) >> 31 << 15;
    if (x != x) return 0x7FFF;
    if (fabsf(x) >= 65520) return sign | 0x7C00;
    int exponent = fabsf(x) < 0x1p-14f ? -14 : ilogbf(x);
    return sign | (((exponent + 14) << 10) + (int)rintf(ldexpf(fabsf(x), 10 - exponent)));
}
