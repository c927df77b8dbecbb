"""From a schedule to machine code. Only this folder needs LLVM."""
