core_sources += files(
  'active.c',
  'batch.c',
  'certificate.c',
  'features.c',
  'ksupport.c',
  'multirank.c',
  'newton.c',
  'nu.c',
  'plane.c',
  'plane_certificate.c',
  'refine.c',
  'sparse.c',
  'stage.c',
  'svm.c',
  'twin.c',
)
simd_double_sources += files(
  'passes.simd.c',
  'originals.simd.c',
)
