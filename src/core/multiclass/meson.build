core_sources += files(
  'pairwise.c',
  'sigmoid.c',
)
simd_double_sources += files(
  'logistic.simd.c',
  'pairwise.simd.c',
  'votes.simd.c',
)
