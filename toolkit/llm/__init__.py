"""The OpenAI-compatible client, its cache, and the means to show a model text and read its replies."""
