"""`compare`: whether one model, or delegate, gives the answers that another does."""
