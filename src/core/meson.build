# Sources that are compiled once.
core_sources = []
# Sources that are compiled once per instruction set and per precision (see simd/vector.h).
simd_sources = []
# The same, in double precision only.
simd_double_sources = []

foreach layer : ['runtime', 'dense', 'multiclass', 'kernel', 'svd', 'smo', 'lockstep', 'linear', 'reduced']
  subdir(layer)
endforeach

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma']
  instruction_sets += {
    'avx2': avx2,
    'avx512': avx2 + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mavx512vnni'],
  }
elif host_machine.cpu_family() == 'aarch64'
  instruction_sets += {'neon': ['-march=armv8.2-a+dotprod']}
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
foreach name, flags : instruction_sets
  foreach bits : ['32', '64']
    simd_libraries += static_library(
      f'simd_@name@_f@bits@',
      simd_sources + (bits == '64' ? simd_double_sources : []),
      c_args: core_args + flags + [f'-DWM_ISA=@name@', f'-DWM_ISA_HEADER="isa_@name@.h"', f'-DWM_BITS=@bits@'],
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
