"""Machine code: a builder for LLVM IR, its compiler and linker, and the run driver."""
