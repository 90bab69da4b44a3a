"""Shows what is learned from each chat template in a folder: its think delimiters, and a sample call.

    python benchmarks/templates.py FOLDER

Each *.jinja file is paired with SmolLM2's tokenizer, to which the template's own <|tags|> are added.
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from transformers import AutoTokenizer

from maskwright.templates import PromptError, PromptRenderer

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPECIAL = re.compile(r"<[|\uff5c][^<>\s]+>|<\w+\|>|\[/?[A-Z_]{4,}\]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    counts = Counter[str]()
    for path in sorted(parser.parse_args().folder.glob("*.jinja")):
        source, tokenizer = path.read_text(encoding="utf-8"), AutoTokenizer.from_pretrained(TOKENIZER)
        tokenizer.add_tokens(sorted(set(SPECIAL.findall(source))), special_tokens=True)
        try:
            turn = PromptRenderer(tokenizer, source).turn
        except PromptError as error:
            print(f"{path.stem}: {error}")
            continue
        verdict = "own format" if turn.has_own_calls else "fallback" if turn.fault else "no call to learn from"
        counts[verdict] += 1
        call = repr(turn.calls.write([("f", {"city": "Oslo"})])) if turn.has_own_calls else turn.fault or ""
        print(f"{path.stem}: {verdict} {call}\n    thinking: {turn.thinking and tuple(turn.thinking)}")
    print(", ".join(f"{verdict}: {count}" for verdict, count in counts.most_common()))


if __name__ == "__main__":
    main()
