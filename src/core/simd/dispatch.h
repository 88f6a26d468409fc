/* Function tables, one per instruction set and precision.
 *
 * A file named *.simd.c is compiled once for each, and ends with `const NAME_table WM_TABLE(NAME) = {...};`.
 * Its header defines the struct NAME_table, and then says `WM_DISPATCH(NAME)`. That defines
 * `NAME(self, precision)`, which returns the table for the call's instruction set.
 *
 * On x86-64, VNNI changes only how quantised values are multiplied. So only the files that handle those are
 * compiled with it too: meson's `integer_sources`, whose headers say `WM_DISPATCH_INTEGER(NAME)`. The other
 * files serve a set that has VNNI with the tables of the same set without it. */
#ifndef WM_DISPATCH_H
#define WM_DISPATCH_H

#include "widemargin/runtime.h"

#define WM_TABLE(name) WM_TABLE_EXPANDED(name, WM_ISA, WM_BITS)
#define WM_TABLE_EXPANDED(name, isa, bits) WM_TABLE_PASTED(name, isa, bits)
#define WM_TABLE_PASTED(name, isa, bits) name##_##isa##_f##bits

#if defined(__x86_64__)
#define WM_FOR_EACH_ISA(ITEM, name, avx2_with_vnni, avx512_with_vnni) \
    ITEM(name, WM_BASELINE, baseline)                                 \
    ITEM(name, WM_AVX2, avx2)                                         \
    ITEM(name, WM_AVXVNNI, avx2_with_vnni)                            \
    ITEM(name, WM_AVX512BW, avx512bw)                                 \
    ITEM(name, WM_AVX512, avx512_with_vnni)
#elif defined(__aarch64__)
#define WM_FOR_EACH_ISA(ITEM, name, ...) \
    ITEM(name, WM_BASELINE, baseline)    \
    ITEM(name, WM_NEON, neon)
#else
#define WM_FOR_EACH_ISA(ITEM, name, ...) ITEM(name, WM_BASELINE, baseline)
#endif

#define WM_DECLARE_TABLES(name, level, isa) extern const name##_table name##_##isa##_f32, name##_##isa##_f64;
#define WM_LIST_TABLES(name, level, isa) [level] = {&name##_##isa##_f32, &name##_##isa##_f64},

#define WM_DISPATCH(name) WM_DISPATCH_TO(name, avx2, avx512bw)
#define WM_DISPATCH_INTEGER(name) WM_DISPATCH_TO(name, avxvnni, avx512)
#define WM_DISPATCH_TO(name, ...)                                                                            \
    WM_FOR_EACH_ISA(WM_DECLARE_TABLES, name, __VA_ARGS__)                                                    \
    static inline const name##_table *name(const wm_thread *self, wm_precision precision) {                  \
        static const name##_table *const tables[][2] = {WM_FOR_EACH_ISA(WM_LIST_TABLES, name, __VA_ARGS__)}; \
        return tables[wm_team_isa(self)][precision];                                                         \
    }

/* The same for a source that is compiled in float64 only. It defines `NAME(self)`. */
#define WM_DECLARE_F64(name, level, isa) extern const name##_table name##_##isa##_f64;
#define WM_LIST_F64(name, level, isa) [level] = &name##_##isa##_f64,

#define WM_DISPATCH_F64(name) WM_DISPATCH_F64_TO(name, avx2, avx512bw)
#define WM_DISPATCH_F64_INTEGER(name) WM_DISPATCH_F64_TO(name, avxvnni, avx512)
#define WM_DISPATCH_F64_TO(name, ...)                                                                  \
    WM_FOR_EACH_ISA(WM_DECLARE_F64, name, __VA_ARGS__)                                                 \
    static inline const name##_table *name(const wm_thread *self) {                                    \
        static const name##_table *const tables[] = {WM_FOR_EACH_ISA(WM_LIST_F64, name, __VA_ARGS__)}; \
        return tables[wm_team_isa(self)];                                                              \
    }

#endif
