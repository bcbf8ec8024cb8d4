"""Mixes: reading rows, patching them, and the edit log."""
