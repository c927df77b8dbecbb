"""Which nodes a delegate takes, and why it refuses the others."""
