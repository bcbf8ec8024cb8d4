"""An OpenAI-compatible client with a cache, and the means to show a model text and read its quotes."""
