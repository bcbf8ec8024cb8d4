"""LoRA training: recipe settings, the encoded data set, and the run."""
