"""Behaviour packs, and finding a behaviour in text."""
