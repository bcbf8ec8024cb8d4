"""Stock phrases: finding those of a mix, tracing those of a model to their sources, and writing a pack."""
