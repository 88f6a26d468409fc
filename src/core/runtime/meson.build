core_sources += files(
  'dispatch.c',
  'memory.c',
  'select.c',
  'team.c',
)
