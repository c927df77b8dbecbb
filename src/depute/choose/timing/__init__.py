"""Times delegates side by side, and for long enough to get hot."""
