# Sources that are compiled once.
core_sources = []
# Sources that are compiled once per instruction set and per precision (see simd/vector.h).
simd_sources = []
# The same, in double precision only.
simd_double_sources = []
# Those of both kinds that handle quantised values, and so are also compiled with VNNI (see simd/dispatch.h).
integer_sources = []
integer_double_sources = []

foreach layer : ['runtime', 'dense', 'multiclass', 'kernel', 'svd', 'smo', 'lockstep', 'linear', 'reduced']
  subdir(layer)
endforeach

# Each instruction set's header, its flags, and whether it is only another set with VNNI added.
instruction_sets = {'baseline': ['baseline', [], false]}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma']
  if compiler.get_id() == 'gcc' and host_machine.system() == 'windows'
    # GCC spills vectors with aligned moves there, although it aligns the stack to only 16 bytes.
    avx2 += ['-Wa,-muse-unaligned-vector-move']
  endif
  avx512 = avx2 + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl']
  if compiler.get_id() == 'gcc'
    # This interleaves the exponentials of a tile, whose steps would otherwise wait for each other.
    avx2 += ['-fschedule-insns', '-fsched-pressure']
  endif
  instruction_sets += {
    'avx2': ['avx2', avx2, false],
    # A compiler that lacks the flag builds plain AVX2 under this name.
    'avxvnni': ['avx2', avx2 + compiler.get_supported_arguments('-mavxvnni'), true],
    'avx512bw': ['avx512', avx512, false],
    'avx512': ['avx512', avx512 + ['-mavx512vnni'], true],
  }
elif host_machine.cpu_family() == 'aarch64'
  # Every Arm Mac has the dot product, so its compilers use it by default.
  neon = host_machine.system() == 'darwin' ? [] : ['-march=armv8.2-a+dotprod']
  instruction_sets += {'neon': ['neon', neon, false]}
endif

# Fused multiply-adds are written out, so that a value never depends on which loop computed it.
core_args = ['-ffp-contract=off', '-fno-math-errno']
if compiler.get_id() == 'clang-cl'
  core_args = ['/clang:-ffp-contract=off']
endif
if compiler.get_id() == 'gcc'
  # This pass keeps each integer accumulator twice, and so spills the register tile.
  core_args += ['-fno-tree-pre']
endif
core_args += ['-D_GNU_SOURCE', '-D_DARWIN_C_SOURCE']
core_includes = include_directories('../../include', '.')
core_dependencies = [dependency('threads'), compiler.find_library('m', required: false)]

simd_libraries = []
foreach name, description : instruction_sets
  header = description[0]
  sources = integer_sources + (description[2] ? [] : simd_sources)
  double_sources = integer_double_sources + (description[2] ? [] : simd_double_sources)
  foreach bits : ['32', '64']
    defines = [f'-DWM_ISA=@name@', f'-DWM_ISA_HEADER="isa_@header@.h"', f'-DWM_BITS=@bits@']
    simd_libraries += static_library(
      f'simd_@name@_f@bits@',
      sources + (bits == '64' ? double_sources : []),
      c_args: core_args + description[1] + defines,
      include_directories: core_includes,
      gnu_symbol_visibility: 'hidden',
    )
  endforeach
endforeach

core = declare_dependency(
  link_with: static_library(
    'widemargin',
    core_sources,
    c_args: core_args,
    link_whole: simd_libraries,
    include_directories: core_includes,
    dependencies: core_dependencies,
    gnu_symbol_visibility: 'hidden',
  ),
  include_directories: include_directories('../../include'),
  dependencies: core_dependencies,
)
