"""All that needs a Mac: compiling a program, running it, and its compute plan."""
