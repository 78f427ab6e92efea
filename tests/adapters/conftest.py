collect_ignore = ["compilers"]  # they need TVM, torch and ExecuTorch, so `.ci/compilers` runs them
