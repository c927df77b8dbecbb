"""One generator of WGSL for each loop nest."""
