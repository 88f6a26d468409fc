/* Which instruction sets this CPU can run. */
#include "widemargin/runtime.h"

#if defined(__x86_64__)
#include <cpuid.h>

/* The CPU is asked directly, since __builtin_cpu_supports() needs a runtime library that clang-cl does not
 * link. The bits are those of the CPUID instruction and of the register XCR0, in Intel's manual. */
static const unsigned AVX_BITS = 1u << 12 | 1u << 27 | 1u << 28, /* leaf 1, ECX: FMA, OSXSAVE and AVX */
    AVX2_BIT = 1u << 5,                                          /* leaf 7, EBX */
    AVX512_BITS = 3u << 16 | 3u << 30,                           /* leaf 7, EBX: F, DQ, BW and VL */
    AVX512_VNNI_BIT = 1u << 11,                                  /* leaf 7, ECX */
    AVX_VNNI_BIT = 1u << 4,                                      /* leaf 7, subleaf 1, EAX */
    AVX_STATE = 0x06;                                            /* XCR0: XMM and YMM */
#ifdef __APPLE__
static const unsigned AVX512_STATE = 0; /* macOS sets these bits only once a thread has used AVX-512 */
#else
static const unsigned AVX512_STATE = 0xe0; /* XCR0: the mask registers and ZMM */
#endif

typedef struct {
    unsigned eax, ebx, ecx, edx;
} cpuid_leaf;

/* All zero, if the CPU has no such leaf. */
static cpuid_leaf read_cpuid(unsigned leaf, unsigned subleaf) {
    cpuid_leaf found = {0};
    __get_cpuid_count(leaf, subleaf, &found.eax, &found.ebx, &found.ecx, &found.edx);
    return found;
}

static bool has_bits(unsigned word, unsigned bits) { return (word & bits) == bits; }

static bool cpu_has(wm_isa isa) {
    if (!has_bits(read_cpuid(1, 0).ecx, AVX_BITS)) return false;
    unsigned saved_state; /* the registers that the operating system saves when it switches threads */
    __asm__ volatile("xgetbv" : "=a"(saved_state) : "c"(0) : "edx");
    const cpuid_leaf features = read_cpuid(7, 0);
    const bool avx2 = has_bits(saved_state, AVX_STATE) && has_bits(features.ebx, AVX2_BIT);
    const bool avx512 = avx2 && has_bits(saved_state, AVX512_STATE) && has_bits(features.ebx, AVX512_BITS);
    switch (isa) {
    case WM_AVX2: return avx2;
    case WM_AVXVNNI: return avx2 && features.eax >= 1 && has_bits(read_cpuid(7, 1).eax, AVX_VNNI_BIT);
    case WM_AVX512BW: return avx512;
    case WM_AVX512: return avx512 && has_bits(features.ecx, AVX512_VNNI_BIT);
    default: return false;
    }
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
static bool cpu_has(wm_isa isa) { return isa == WM_NEON && getauxval(AT_HWCAP) & HWCAP_ASIMDDP; }
#elif defined(__aarch64__) && defined(__APPLE__)
static bool cpu_has(wm_isa isa) { return isa == WM_NEON; }
#else
static bool cpu_has(wm_isa isa) { return isa == WM_BASELINE; }
#endif

bool wm_isa_available(wm_isa isa) { return isa == WM_BASELINE || cpu_has(isa); }
