"""`toolkit check-machine`: training and generation on random weights, held to known answers."""
