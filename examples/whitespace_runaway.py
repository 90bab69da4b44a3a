"""Reproduces the whitespace runaway, has the doctor name its cause, and tries the fix.

    python examples/whitespace_runaway.py [PAGE.html]

The prompt never asks for JSON, so the model wants to begin with "The". The mask refuses that. If
it allows any whitespace, as JSON's standard does, a tab is the next best token, and then another.
"""

import sys
from pathlib import Path

import maskwright as mw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [{"role": "user", "content": "What is the capital of France?"}]
SCHEMA = {
    "type": "object",
    "properties": {"answer": {"type": "string"}, "confidence": {"type": "integer"}},
    "required": ["answer", "confidence"],
    "additionalProperties": False,
}
SAMPLING = {"temperature": 0, "max_tokens": 40}


def main() -> None:
    with mw.LLM(MODEL) as llm:
        for whitespace in ("any", "spaced"):
            reply = llm.chat(MESSAGES, mw.JsonSchema(SCHEMA, whitespace), on_length="truncate", **SAMPLING)
            print(f"whitespace={whitespace!r}: {reply.text!r} ({reply.finish_reason})")

    options = {"whitespace": "any", "on_length": "truncate"}
    request = {"messages": MESSAGES, "guided_json": SCHEMA, "guided_options": options, **SAMPLING}
    diagnosis = mw.diagnose(request, MODEL, progress=lambda message: print(message, file=sys.stderr))
    print(f"\nverdict: {diagnosis.verdict}\n{diagnosis.summary}\nfix: {diagnosis.fix}\n")
    for each in diagnosis.evidence:
        print(f"{each.experiment} ({each.backend or 'unguided'}): {each.outcome}" if each.experiment else each.finding)
    if len(sys.argv) > 1:
        Path(sys.argv[1]).write_text(diagnosis.to_html(), encoding="utf-8")


if __name__ == "__main__":
    main()
