"""Instruments that look at what a model represents, and not only at what it says."""
