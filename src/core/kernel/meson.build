core_sources += files(
  'block.c',
  'cache.c',
  'choice.c',
  'encoding.c',
  'matrix.c',
  'predict.c',
  'rounding.c',
  'sparse.c',
  'survey.c',
  'symmetry.c',
)
simd_sources += files(
  'panel.simd.c',
)
simd_double_sources += files(
  'scan.simd.c',
)
