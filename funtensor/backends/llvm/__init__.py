"""Writing LLVM IR: a builder, and the loops of one kernel. Nothing here runs any code."""
