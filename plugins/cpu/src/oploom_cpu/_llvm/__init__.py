"""Writing LLVM IR for this processor, and turning it into loaded code."""
