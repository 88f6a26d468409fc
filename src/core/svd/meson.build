core_sources += files(
  'distances.c',
  'eigen.c',
  'gram.c',
  'low_rank.c',
  'split.c',
  'subspaces.c',
  'values.c',
  'vectors.c',
)
simd_sources += files(
  'blocks.simd.c',
  'projection.simd.c',
)
simd_double_sources += files(
  'bidiagonal.simd.c',
  'bisection.simd.c',
  'long_rows.simd.c',
  'symmetric.simd.c',
)
