"""Remarks that locate a fault: in the prompt, or in a guide's masks."""

from itertools import zip_longest
from typing import TYPE_CHECKING

from maskwright.doctor.experiments import Kind, Observation, Subject
from maskwright.doctor.findings import Findings
from maskwright.doctor.masks import walk
from maskwright.doctor.report import quote
from maskwright.doctor.trace import piece_text
from maskwright.guided.protocol import Guide

if TYPE_CHECKING:
    from maskwright.doctor.reference import Reference


def prompt_note(findings: Findings, subject: Subject, reference: "Reference") -> str:
    """Says how the server's prompt differs from the model's own."""
    used = findings.replay.reply.prompt_ids or subject.render(findings.of(Kind.FREE)[0].experiment)
    theirs, ours = (reference.prompt_text(prompt or ()) for prompt in (used, findings.own_prompt))
    if theirs and theirs != ours:
        shared = next(index for index, (a, b) in enumerate(zip_longest(theirs, ours)) if a != b)
        theirs, ours = quote(theirs[shared:]), quote(ours[shared:])
        note = f"From character {shared}, the server's prompt reads {theirs}, and the model's own {ours}."
    elif lengths := findings.counts.lengths:
        note = f"The server's prompt differs: {lengths}."
    else:
        note = "The server's reply is not what the reference writes after the model's own prompt."
    if not (findings.template_is_wrong or findings.prompt_is_cut):
        note += " The turns have the model's own format, so that is no fault by itself."
    return note


def refused_token_note(findings: Findings, guide: Guide, cured: Observation) -> list[str]:
    """Names the first token of the cured reply that the faulty guide's mask rejects, if there is one."""
    tokens = cured.tokens[cured.reasoning_tokens :]
    for index, (token, mask) in enumerate(zip(tokens, walk(guide, tokens), strict=False)):
        if token.id is not None and not mask[token.id]:
            return [f"{findings.replay.backend} refuses token {index} of the valid reply, {quote(piece_text(token))}."]
    return []
