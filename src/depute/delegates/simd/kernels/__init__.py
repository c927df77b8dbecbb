"""One generator for each kind of loop nest. Each reads like the code that it emits."""
