"""Which delegates are asked, in what order, and which nodes each one gets."""
