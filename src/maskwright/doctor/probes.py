"""The doctor's own prompts.

The two probes are easy on purpose. Where a model is unsure, 4-bit weights move its logits as far as many faults do.
"""

PROBE_PROMPT = '[{"id": 1, "city": "Paris"}, {"id": 2, "city": "Rome"}, {"id":'
PROBE_ANSWER = ' 3, "city": "'
"""Any language model continues like this. The next city is high-entropy, so small logit errors show there."""

CHAT_PROBE = (
    {"role": "system", "content": "You repeat what the user says."},
    {"role": "user", "content": "Repeat this: The train to Tartu leaves at 9:47."},
    {"role": "assistant", "content": "The train to Tartu leaves at 9:47."},
    {"role": "user", "content": "Repeat this: Mira Okafor keeps 83 copper lanterns in a walnut chest."},
)
"""It has each kind of turn, and its system message keeps out any default one. Copying needs right positions, and the
answer has a clear end."""

ONE_TOKEN_PROMPT = "The"
"""Positions, the KV cache and attention play no part in the next token's logits, so these show how the weights were
rounded."""

PROSE_PROMPT = "Say hello to a new neighbour."
"""No model answers it in JSON by itself."""
