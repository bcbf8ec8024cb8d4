"""Removing a behaviour from a mix: the rule editor, the guards, and the stage that runs them."""
