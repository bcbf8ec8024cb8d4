"""`toolkit trace`: from the phrases that a model says to the training data that holds them."""
