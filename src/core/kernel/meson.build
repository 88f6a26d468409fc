core_sources += files(
  'arrange.c',
  'block.c',
  'cache.c',
  'cells.c',
  'choice.c',
  'encoding.c',
  'hash.c',
  'matrix.c',
  'predict.c',
  'reader.c',
  'rounding.c',
  'sparse.c',
  'survey.c',
  'symmetry.c',
)
simd_sources += files(
  'cells.simd.c',
)
integer_sources += files(
  'panel.simd.c',
)
integer_double_sources += files(
  'scan.simd.c',
)
