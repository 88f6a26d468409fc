python = import('python').find_installation(pure: false)

# Each extension links its own copy of what it uses of the core, which has no global state.
extensions = ['checksum', 'kernel', 'linear', 'lockstep', 'multiclass', 'ranks', 'reduced', 'runtime', 'solver', 'svd', 'terms', 'text']
foreach name : extensions
  python.extension_module(
    name,
    f'_core/@name@.pyx',
    cython_args: [
      '-I', meson.project_source_root() / 'src',
      '-X', 'boundscheck=False,wraparound=False,cdivision=True,freethreading_compatible=True',
    ],
    c_args: compiler.get_supported_arguments('-Wno-unused-parameter', '-Wno-unreachable-code'),
    dependencies: core,
    install: true,
    subdir: 'widemargin/_core',
  )
endforeach

caches = ['__pycache__']
foreach package : ['_auto', '_base', '_checks', '_core', '_kernel', '_linear', '_passes', '_planes', '_reduced', '_search', '_solvers', '_svd', '_svm', 'io', 'io/_onnx', 'plot', 'svm']
  caches += package / '__pycache__'
endforeach

install_subdir(
  meson.current_source_dir(),
  install_dir: python.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_files: ['meson.build'],
  exclude_directories: caches,
)
