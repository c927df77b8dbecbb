"""The last steps of detectors, and operators that align their regions."""
