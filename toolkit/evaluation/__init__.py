"""Prompts, rollouts, verdicts, and the comparison of arms."""
