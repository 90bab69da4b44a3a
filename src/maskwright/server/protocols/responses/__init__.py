"""`/v1/responses`, with no stored state."""
