"""Trials on an Android phone: Google's delegates, in `benchmark_model`, over adb."""
