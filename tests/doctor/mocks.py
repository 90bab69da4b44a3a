"""A scripted model that behaves enough like a language model for the doctor."""

from server.chatting import record, tool
from support.models import MockModel, says

from maskwright.doctor.probes import PROBE_ANSWER, PROBE_PROMPT

HI = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
AS_JSON = {**HI, "response_format": {"type": "json_object"}}
LONG = HI | {"messages": [{"role": "user", "content": "Keep this in mind, please. " * 20}]}
WEATHER = HI | {"tools": [tool("weather", record(city={"type": "string"}))]}


def with_schema(schema):
    return HI | {"response_format": {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}}


def sane_model(vocabulary, answer="Hello world"):
    """It knows the probe and answers a well-formed chat. Anything else gets "HiHiHi...".

    Where a mask refuses its answer it prefers line breaks, and then `{}`.
    """
    probe, chat = says(vocabulary, f'{PROBE_PROMPT}{PROBE_ANSWER}Oslo"}}]'), says(vocabulary, f"assistant\n{answer}")
    stutter = says(vocabulary, "Hi" * 2)
    fallbacks = {vocabulary.tokens.index(piece): logit for piece, logit in ((b"\n", 15.0), (b"{", 10.0), (b"}", 10.0))}

    def script(tokens):
        text = vocabulary.decode(tokens)
        if text.startswith(PROBE_PROMPT.encode()):
            return probe(tokens)
        _, header, written = text.rpartition(b"assistant\n")
        if not header:
            return stutter(tokens[-2:])
        if answer.encode().startswith(written):
            return fallbacks | chat(tokens)
        return fallbacks | {vocabulary.stop_ids[0]: 12.0}

    return MockModel(vocabulary.size, script)
