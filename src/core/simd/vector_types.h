/* The types that an instruction set's header builds on, once it has set VECTOR_BYTES. */
#include <float.h>
#include <math.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED_FOR(...) _Pragma("GCC unroll 16") for (__VA_ARGS__)

#if WM_BITS == 32
#define BY_PRECISION(float32, float64) float32
#else
#define BY_PRECISION(float32, float64) float64
#endif

typedef BY_PRECISION(float, double) real;
typedef BY_PRECISION(int32_t, int64_t) real_bits;
#define LANES (VECTOR_BYTES * 8 / WM_BITS)

typedef real vreal __attribute__((vector_size(VECTOR_BYTES)));
typedef real_bits vmask __attribute__((vector_size(VECTOR_BYTES))); /* what comparisons give */
typedef BY_PRECISION(uint32_t, uint64_t) vbits __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vword __attribute__((vector_size(VECTOR_BYTES)));

INLINE vreal v_select(vmask mask, vreal yes, vreal no) {
    return (vreal)((mask & (vmask)yes) | (~mask & (vmask)no));
}
