"""From logits to tokens: guide masks, penalties, the sampler, jump-forward decoding and closing within the budget."""
