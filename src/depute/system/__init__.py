"""What differs between operating systems: memory, child processes and frozen programs."""
