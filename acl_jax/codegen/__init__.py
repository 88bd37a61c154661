"""Machine code for the CPU at hand, generated as LLVM IR. `docs/generated-kernels.md` is the tour."""
