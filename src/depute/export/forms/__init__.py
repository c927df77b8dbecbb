"""The forms that a library is handed over in. Each has a module with a `pack` function."""
