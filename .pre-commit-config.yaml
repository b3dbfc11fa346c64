# `pre-commit install` runs the quick checks before each commit, with the same tools as CI.
repos:
  - repo: local
    hooks:
      - id: lint-and-types
        name: lint and types
        entry: .ci/check lint types
        language: script
        pass_filenames: false
        types_or: [python, toml]
