"""Tries a delegate in a child process, which may crash or hang without harm to the caller."""
