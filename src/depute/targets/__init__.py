"""Predicts, with no device and without LiteRT, what Google's delegates would take in an app."""
