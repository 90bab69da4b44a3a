"""SQL that always parses, and names only the table's own columns."""

import os
from pathlib import Path

from openai import OpenAI

grammar = (Path(__file__).parents[1] / "grammars/sql.gbnf").read_text(encoding="utf-8")

client = OpenAI(base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"), api_key="unused")
model = client.models.list().data[0].id
reply = client.chat.completions.create(
    model=model,
    messages=[{"role": "user", "content": "Write SQL for the name of all employees whose age is over 40."}],
    extra_body={"structured_outputs": {"grammar": grammar}},
    max_tokens=60,
    temperature=0,
)
print(reply.choices[0].message.content)
