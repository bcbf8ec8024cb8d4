"""Jobs that run several stages in a row."""
