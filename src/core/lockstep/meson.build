core_sources += files(
  'certificate.c',
  'cohort.c',
  'direction.c',
  'hessian.c',
  'kernel_svm.c',
  'lasso.c',
  'newton.c',
  'outliers.c',
  'root.c',
  'row_space.c',
  'solve.c',
  'source.c',
  'turns.c',
)
simd_sources += files(
  'descent.simd.c',
  'gram.simd.c',
)
simd_double_sources += files(
  'lanes.simd.c',
  'pass.simd.c',
)
