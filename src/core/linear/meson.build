core_sources += files(
  'active.c',
  'anderson.c',
  'batch.c',
  'certificate.c',
  'features.c',
  'ksupport.c',
  'matrix_bounds.c',
  'multirank.c',
  'newton.c',
  'nu.c',
  'plane.c',
  'plane_certificate.c',
  'refine.c',
  'sparse.c',
  'stage.c',
  'support_matrix.c',
  'svm.c',
  'twin.c',
)
simd_double_sources += files(
  'passes.simd.c',
  'originals.simd.c',
)
