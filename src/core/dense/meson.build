core_sources += files(
  'factors.c',
  'line_search.c',
  'parts.c',
  'products.c',
)
integer_sources += files(
  'product.simd.c',
)
simd_double_sources += files(
  'cholesky.simd.c',
  'rows.simd.c',
)
