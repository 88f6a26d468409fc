project(
  'widemargin',
  'c',
  version: '0.2.0',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c17', 'warning_level=2'],
)

compiler = meson.get_compiler('c')
if compiler.get_id() == 'msvc'
  error('widemargin needs the vector extensions of GCC or Clang; on Windows set CC=clang-cl')
endif

subdir('src/core')

if get_option('python')
  add_languages('cython', native: false)
  subdir('src/widemargin')
endif
