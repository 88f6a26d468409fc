core_sources += files(
  'batch.c',
  'certificate.c',
  'local.c',
  'residuals.c',
  'shrink.c',
  'solve.c',
  'state.c',
  'sweep.c',
  'violators.c',
  'working_set.c',
)
simd_sources += files(
  'pair_steps.simd.c',
)
simd_double_sources += files(
  'newton_step.simd.c',
)
