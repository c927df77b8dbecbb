"""What `export` computes: a model as a native library, or as a Core ML package."""
