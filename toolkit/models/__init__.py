"""Loading weights and generating from them."""
