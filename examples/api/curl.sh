#!/bin/sh
# A reply that fits a JSON Schema, with nothing but curl.
curl --silent --show-error --fail-with-body "${OPENAI_BASE_URL:-http://127.0.0.1:8000/v1}/chat/completions" \
  --header 'Content-Type: application/json' \
  --data '{
    "messages": [{"role": "user", "content": "What is the capital of France? Reply in JSON."}],
    "response_format": {
      "type": "json_schema",
      "json_schema": {
        "name": "answer",
        "schema": {"type": "object", "properties": {"capital": {"type": "string"}}, "required": ["capital"]}
      }
    },
    "temperature": 0
  }'
