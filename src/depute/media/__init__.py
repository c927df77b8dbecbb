"""The files that people feed to models, as arrays: images, sound, NumPy files and labels."""
