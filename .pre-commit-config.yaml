# The hooks run the tools of the development environment; see docs/contributing.md.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: ruff format
        language: system
        types_or: [python, pyi]
      - id: clang-format
        name: clang-format
        entry: clang-format -i
        language: system
        types: [c]
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        files: ^src/widemargin/
        pass_filenames: false
      - id: imports
        name: Python layers
        entry: lint-imports
        language: system
        files: ^src/widemargin/
        pass_filenames: false
      - id: includes
        name: C layers and names
        entry: python .ci/check_core.py
        language: system
        types: [c]
        pass_filenames: false
