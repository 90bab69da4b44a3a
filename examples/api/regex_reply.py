"""A reply that matches a regular expression."""

import os

from openai import OpenAI

client = OpenAI(base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"), api_key="unused")
model = client.models.list().data[0].id
reply = client.chat.completions.create(
    model=model,
    messages=[{"role": "user", "content": "Write 20 July 1969 as YYYY-MM-DD."}],
    extra_body={"structured_outputs": {"regex": r"\d{4}-\d{2}-\d{2}"}},
    temperature=0,
)
print(reply.choices[0].message.content)
