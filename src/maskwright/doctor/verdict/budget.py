"""The rules for `budget`: `max_tokens`, and the server's context."""

import re
from collections.abc import Iterator

from maskwright.doctor.experiments import Kind
from maskwright.doctor.findings import Findings
from maskwright.doctor.results import Result
from maskwright.doctor.verdict.base import Verdict, seen

_TOO_LONG = re.compile(r"context[ _-](length|size|window)|max_model_len|(prompt|input).{0,20}too long", re.IGNORECASE)
_REPLY_TOKENS = 512
"""The room to leave for a reply without a `max_tokens`."""
_UNCOUNTED_TOKENS = 2
"""Some servers leave the last token out of their count."""


def cut_prompt(findings: Findings) -> Verdict | None:
    if not findings.prompt_is_cut:
        return None
    read = findings.counts.of(Kind.COUNT)
    whole = f" of its {len(findings.own_prompt)}" if findings.own_prompt else ""
    context = f"its context of {findings.context} tokens" if findings.context else "its context"
    reason = f"The server silently cut the prompt to fit {context}: the model read only {read}{whole} tokens."
    return Verdict("budget", f"{seen(findings)} {reason}", advice=_more_context(findings))


def max_tokens(findings: Findings) -> Verdict | None:
    for cure in findings.cures(Kind.MORE_TOKENS):
        return Verdict("budget", f"{seen(findings)} It ends by itself with a larger max_tokens.", cure)
    for cure in findings.cures(Kind.FEWER_TOKENS):
        reason = "A smaller max_tokens cures it: the prompt and max_tokens together must fit the server's context."
        return Verdict("budget", f"{seen(findings)} {reason}", cure)
    return None


def context(findings: Findings) -> Verdict | None:
    is_too_long = _TOO_LONG.search(findings.replay.reply.error)
    if is_too_long and (shortest := findings.first(Kind.COUNT, Kind.FREE)) and _TOO_LONG.search(shortest.reply.error):
        reason = "The prompt alone fills the server's context."
    elif is_too_long and findings.of(Kind.FEWER_TOKENS):
        reason = "The prompt and max_tokens together must fit the server's context, which leaves little for the reply."
    elif not findings.template_is_wrong and (early := next(_cut_early(findings), None)):
        reason = (
            f"The server ends it after {early.reply.completion_tokens} tokens, whatever max_tokens allows: its "
            "context is full, or it has a limit of its own."
        )
    else:
        return None
    return Verdict("budget", f"{seen(findings)} {reason}", advice=_more_context(findings))


def _cut_early(findings: Findings) -> Iterator[Result]:
    for run in findings.of(Kind.REPLAY, Kind.MORE_TOKENS, Kind.FEWER_TOKENS):
        if run.is_only_cut and run.reply.completion_tokens:
            written = run.reply.completion_tokens + _UNCOUNTED_TOKENS
            is_full = findings.context and (run.reply.prompt_tokens or 0) + written >= findings.context
            if is_full or written < run.experiment.task.sampling.get("max_tokens", 0):
                yield run


def _more_context(findings: Findings) -> str:
    """Names a power of two. Without a reference, three characters are taken for a token."""
    task = findings.replay.experiment.task
    prompt_tokens = len(findings.own_prompt) if findings.own_prompt else len(str(task.prompt)) // 3
    needed = max(prompt_tokens + task.sampling.get("max_tokens", _REPLY_TOKENS), (findings.context or 0) + 1)
    return findings.advice.context.format(tokens=1 << (needed - 1).bit_length())
