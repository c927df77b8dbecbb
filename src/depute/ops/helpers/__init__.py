"""What the families of operators share: checks of operands, windows and integer arithmetic."""
