"""A classifier: one of a few labels, with the probability of each."""

import os

from openai import OpenAI

client = OpenAI(base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"), api_key="unused")
model = client.models.list().data[0].id
reply = client.chat.completions.create(
    model=model,
    messages=[{"role": "user", "content": "Is this review Positive or Negative? 'A wonderful film, I loved it.'"}],
    extra_body={"structured_outputs": {"choice": ["Positive", "Negative"]}, "guided_options": {"probabilities": True}},
    temperature=0,
)
print(reply.choices[0].message.content, reply.choices[0].probabilities)
