"""The layer that kernels are written in: vectors, loops and epilogues, as LLVM's text."""
