"""Reproduces the whitespace runaway, has the doctor name its cause, and tries the fix.

    python examples/whitespace_runaway.py [PAGE.html]

The prompt never asks for JSON, so the model wants to begin with "The". The mask refuses that. If
it allows any whitespace, as JSON's standard does, a tab is the next best token, and then another.
"""

import json
import sys
from pathlib import Path

import maskwright as mw

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REQUEST = json.loads(Path(__file__).with_name("runaway.json").read_text(encoding="utf-8"))


def main() -> None:
    options = {name: REQUEST[name] for name in ("temperature", "max_tokens")}
    options["on_length"] = REQUEST["guided_options"]["on_length"]
    with mw.LLM(MODEL) as llm:
        for whitespace in ("any", "spaced"):
            schema = mw.JsonSchema(REQUEST["guided_json"], whitespace)
            reply = llm.chat(REQUEST["messages"], schema, **options)
            print(f"whitespace={whitespace!r}: {reply.text!r} ({reply.finish_reason})")

    diagnosis = mw.diagnose(REQUEST, MODEL, progress=lambda message: print(message, file=sys.stderr))
    print(f"\nverdict: {diagnosis.verdict}\n{diagnosis.summary}\nfix: {diagnosis.fix}\n")
    for each in diagnosis.evidence:
        print(f"{each.experiment} ({each.backend or 'unguided'}): {each.outcome}" if each.experiment else each.finding)
    if len(sys.argv) > 1:
        Path(sys.argv[1]).write_text(diagnosis.to_html(), encoding="utf-8")


if __name__ == "__main__":
    main()
