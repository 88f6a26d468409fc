core_sources += files(
  'bands.c',
  'factor.c',
  'gram.c',
  'pass.c',
  'strips.c',
)
simd_sources += files(
  'bands.simd.c',
)
