"""Trials on an Android phone, in `benchmark_model`, over adb."""
