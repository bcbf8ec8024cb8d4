"""The scan and the edit as datatrove steps, for a mix whose shards are spread over many machines."""
