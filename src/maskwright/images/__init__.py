"""Images in a chat: from a message's parts to the tensors and placeholder tokens that the engine takes."""
