"""The code and data that a library holds for one architecture. `native/` is what reads them."""
