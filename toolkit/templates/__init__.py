"""From messages to token ids: the chat format, the encoder, and the audit."""
