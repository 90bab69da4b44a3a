"""How a model writes tool calls, and the streaming parser that reads them back."""
