"""The reference model: the checkpoint run by plain transformers, without Maskwright's engine."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

import psutil
import torch
from transformers import PreTrainedModel

from maskwright.doctor.experiments import MOST_TOKENS, Candidate, CannotDiagnose, Observation
from maskwright.doctor.probes import PROBE_ANSWER, PROBE_PROMPT
from maskwright.doctor.results import Comparison, Score
from maskwright.doctor.symptoms import seen_enough
from maskwright.engine import EngineConfig
from maskwright.engine.loader import load_tokenizer
from maskwright.engine.models.checkpoint import auto_class, logits_width, read_checkpoint, read_config
from maskwright.engine.models.fallback import cache_name, keeps_logits
from maskwright.engine.models.quantized import has_quantized_layers
from maskwright.engine.sequences.detokenizer import Pieces
from maskwright.guided import ConstraintError, Vocabulary
from maskwright.guided.backends.native import NativeBackend
from maskwright.guided.masks import allowed
from maskwright.guided.protocol import Matcher
from maskwright.reporting import first_line
from maskwright.runtime import Chat, Task
from maskwright.runtime.prompts import prompt_ids
from maskwright.templates import PromptRenderer, find_stop_ids

_SCORED_TOKENS = 256
_TOP = 10
_SURE_LOGPROB = math.log(0.8)
_TINY = 1e-6  # the floor for probabilities in the KL; less mass than this outside the top tokens is rounding error


class Reference:
    """`model` must not have been given to an engine, which modifies the weights in place."""

    def __init__(self, model: PreTrainedModel, tokenizer: Any) -> None:
        self._model = model.eval()
        self._renderer = PromptRenderer(tokenizer)
        size, config = logits_width(model), model.config
        stops = find_stop_ids(self._renderer, config, config.get_text_config(), model.generation_config, tokenizer)
        self._vocabulary = Vocabulary.from_tokenizer(tokenizer, size, [token for token in stops if 0 <= token < size])
        self._pieces = Pieces(self._vocabulary, tokenizer)
        self._keeps_logits = keeps_logits(model)
        self.stop_ids = self._vocabulary.stop_ids
        self.size = size
        self.is_exact = model.dtype == torch.float32 and not has_quantized_layers(model)

    @classmethod
    def load(cls, config: EngineConfig) -> "Reference":
        """Loads on the CPU, so that it takes no GPU memory from a server, and in float32 if that fits."""
        try:
            description = read_config(config)
            with torch.device("meta"):
                shell = auto_class(description).from_config(description, trust_remote_code=config.trust_remote_code)
            plain = replace(config, device="cpu", dtype=str(_dtype(shell.num_parameters())).removeprefix("torch."))
            return cls(read_checkpoint(plain), load_tokenizer(plain))
        except Exception as error:
            raise CannotDiagnose(
                f"cannot load the model {config.model} as the reference: {first_line(error)}"
            ) from None

    @cached_property
    def probe_loss(self) -> float:
        answer = self._vocabulary.encode(PROBE_ANSWER) or self._renderer.text(PROBE_ANSWER, add_special_tokens=False)
        logprobs = self._logprobs(self._renderer.text(PROBE_PROMPT), answer)
        return -float(logprobs[range(len(answer)), answer].mean())

    def prompt(self, task: Task, context: int | None = None) -> tuple[int, ...]:
        """Renders the task's prompt with the model's own template and tokenizer. Raises `PromptError`."""
        if isinstance(task.prompt, Chat):
            task = replace(task, prompt=replace(task.prompt, add_generation_prompt=True))
        return tuple(prompt_ids(task, self._renderer, {}, context))

    def as_chat(self, task: Task) -> tuple[int, ...] | None:
        """Renders a raw text prompt as a user message. None if it has special tokens, and so is formatted already."""
        prompt = task.prompt
        if isinstance(prompt, Chat) or not isinstance(prompt.content, str) or not self._renderer.has_template:
            return None
        if self._pieces.special.keys() & self._renderer.text(prompt.content, add_special_tokens=False):
            return None
        return self.prompt(Task(Chat([{"role": "user", "content": prompt.content}])))

    def prompt_text(self, prompt: str | Sequence[int]) -> str:
        """The text of `prompt`, with its special tokens but for the BOS, which a server adds itself."""
        text, bos = (each if isinstance(each, str) else self._spell(each) for each in (prompt, self._renderer.text("")))
        return text.removeprefix(bos)

    def identify(self, reply: Observation) -> Observation:
        """Adds this vocabulary's ids to a remote reply's tokens. Drops the tokens if they do not match its text."""
        tokens = tuple(map(self._identify, reply.tokens))
        ids = _leading_ids(tokens)
        spelt = self._vocabulary.decode(ids).strip()
        text = reply.text
        for name in (self._pieces.special[token] for token in ids if token in self._pieces.special):
            text = text.replace(name.decode(), "")
        shorter, longer = sorted((spelt, text.strip().encode()), key=len)
        return replace(reply, tokens=tokens if ids and longer.startswith(shorter) else ())

    def compare(self, prompt: tuple[int, ...], reply: Observation, is_greedy: bool) -> Comparison:
        """Scores `reply` given `prompt`. With `is_greedy`, each token is expected to be the argmax."""
        comparison = self._compare(prompt, reply, is_greedy)
        if reply.tokens or not reply.text.strip() or not comparison.regret or not comparison.scores:
            return comparison
        # Servers strip or add whitespace at the start, so also try the text with the reference's own.
        first = comparison.scores[0].token.top[0].piece.decode(errors="replace")
        text = first.removesuffix(first.lstrip()) + reply.text.lstrip()
        if text == reply.text:
            return comparison
        return min(comparison, self._compare(prompt, replace(reply, text=text), is_greedy), key=lambda one: one.regret)

    def generate(self, task: Task) -> Observation:
        """Generates with the native backend, and the task's temperature, seed, logit_bias and max_tokens."""
        prompt = self.prompt(task)
        try:
            matcher = self._backend.compile(task.constraint).matcher() if task.constraint else None
            return self._decode(list(prompt), matcher, task)
        except ConstraintError as error:
            return Observation("refused", error=str(error))

    def _compare(self, prompt: tuple[int, ...], reply: Observation, is_greedy: bool) -> Comparison:
        tokens = list(reply.tokens) or self._tokenize(reply.text)
        known = _leading_ids(tokens[:_SCORED_TOKENS])
        logprobs = self._logprobs(list(prompt), known)
        if logprobs.isnan().any():
            return Comparison(finite=False)
        stop = self._passed_stop(known, logprobs) if is_greedy else None
        steps = zip(tokens[:stop], logprobs[:-1], strict=False)
        scores = tuple(Score(self._view(row, token), _kl(token, row)) for token, row in steps)
        gaps = [score.kl for score in scores if score.kl is not None]
        kl = sum(gaps) / len(gaps) if gaps else None
        # A reply with no text either stopped at once or has only special tokens.
        ended = len(known) == len(tokens) and (reply.ending == "stop" or not tokens)
        regret, stop_regret = self._regrets(known, logprobs, ended) if is_greedy and not reply.failed else (0.0, 0.0)
        drift = _drift(tokens[0], logprobs[0]) if tokens else None
        return Comparison(scores, kl, regret, drift=drift, stop_regret=stop_regret, passes_stop=stop is not None)

    @torch.inference_mode()
    def _decode(self, prompt: list[int], matcher: Matcher | None, task: Task) -> Observation:
        temperature = task.sampling.get("temperature", 1.0)
        noise = torch.Generator().manual_seed(task.sampling.get("seed", 0) % 2**63)
        written: list[int] = []
        name, cache, text = cache_name(self._model), None, ""
        while len(written) < task.sampling.get("max_tokens", MOST_TOKENS):
            fresh = prompt + written if cache is None else written[-1:]
            output = self._forward(fresh, 1, use_cache=True, **({} if cache is None else {name: cache}))
            cache, scores = output.get(name), output.logits[0, -1].float()
            if not scores.isfinite().all():
                return Observation("error", text, error="plain transformers gave NaN or infinite logits")
            for token, bias in task.sampling.get("logit_bias", {}).items():
                scores[token] += bias
            if matcher is not None:
                scores[~torch.from_numpy(allowed(matcher.mask(), len(scores)))] = -math.inf
            if temperature:
                scores = scores / temperature - torch.empty_like(scores).exponential_(generator=noise).log()
            if (token := int(scores.argmax())) in self.stop_ids:
                return Observation("stop", text)
            if matcher is not None:
                matcher.advance(token)
            written.append(token)
            text = self._vocabulary.decode(written).decode(errors="replace")
            if seen_enough(text, len(written)):
                return Observation("abandoned", text)
        return Observation("length", text)

    def _spell(self, tokens: Iterable[int]) -> str:
        return b"".join(self._pieces.read(each) for each in tokens if 0 <= each < self.size).decode(errors="replace")

    def _identify(self, token: Candidate) -> Candidate:
        own = token.id if token.id is not None and 0 <= token.id < self.size else self._ids.get(token.piece)
        piece = token.piece if own is None else token.piece or self._pieces.read(own)
        return token._replace(piece=piece, id=own, top=tuple(map(self._identify, token.top)))

    def _forward(self, tokens: list[int], rows: int, **options: Any) -> Any:
        kept = {"logits_to_keep": rows} if self._keeps_logits else {}
        return self._model(input_ids=torch.tensor([tokens], device=self._model.device), **kept, **options)

    @torch.inference_mode()
    def _logprobs(self, prompt: list[int], reply: list[int]) -> torch.Tensor:
        """Returns one row of logprobs for each token of `reply`, and one for the position after it."""
        rows = len(reply) + 1
        logits: torch.Tensor = self._forward(prompt + reply, rows, use_cache=False).logits[0, -rows:]
        return logits.float().log_softmax(-1).cpu()

    def _passed_stop(self, tokens: list[int], logprobs: torch.Tensor) -> int | None:
        """The first position at which the reference is sure to stop, if the reply has text from there on."""
        for index, row in enumerate(logprobs[:-1, list(self.stop_ids)]):
            if row.logsumexp(0) > _SURE_LOGPROB:
                return index if self._vocabulary.decode(tokens[index:]).strip() else None
        return None

    def _regrets(self, tokens: list[int], logprobs: torch.Tensor, ended: bool) -> tuple[float, float]:
        """`Comparison.regret` and `stop_regret`, leaving out the tokens that the text leaves ambiguous."""
        text = b"".join(map(self._pieces.read, tokens))
        worst, offset, unsure_until = 0.0, 0, -1
        for token, row in zip(tokens, logprobs, strict=False):
            best = int(row.argmax())
            piece, best_piece = self._pieces.read(token), self._pieces.read(best)
            if best != token and best in self._pieces.special:
                return worst, 0.0  # the server may have chosen it, and left it out of the text
            if best != token and text.startswith(best_piece, offset):  # or split the same text in another way
                unsure_until = offset + max(len(piece), len(best_piece))
            if offset > unsure_until:
                worst = max(worst, float(row[best] - row[token]))
            offset += len(piece)
        if ended and offset > unsure_until and not (tokens and tokens[-1] in self.stop_ids):
            return worst, float(logprobs[-1].max() - logprobs[-1, list(self._pieces.special)].max())
        return worst, 0.0

    def _view(self, row: torch.Tensor, token: Candidate) -> Candidate:
        values, ids = row.topk(min(_TOP, len(row)))
        top = tuple(map(Candidate, map(self._pieces.read, ids.tolist()), ids.tolist(), values.tolist()))
        return token._replace(logprob=float(row[token.id]), top=top)

    def _tokenize(self, text: str) -> list[Candidate]:
        ids = self._vocabulary.encode(text) or self._renderer.text(text, add_special_tokens=False)
        return [Candidate(self._pieces.read(token), token) for token in ids if token < self._vocabulary.size]

    @cached_property
    def _ids(self) -> dict[bytes, int]:
        """Maps bytes to token ids. Of SentencePiece's duplicates the later id wins, which is the one models use."""
        return {piece: token for token in range(self._vocabulary.size) if (piece := self._pieces.read(token))}

    @cached_property
    def _backend(self) -> NativeBackend:
        return NativeBackend(self._vocabulary)


def _leading_ids(tokens: Iterable[Candidate]) -> list[int]:
    return [token.id for token in takewhile(lambda token: token.id is not None, tokens) if token.id is not None]


def _told(token: Candidate) -> dict[int, float]:
    """The logprobs that the server reported at this position, by token id."""
    return {each.id: each.logprob for each in (token, *token.top) if each.id is not None and each.logprob is not None}


def _drift(token: Candidate, reference: torch.Tensor) -> float | None:
    return max((abs(logprob - float(reference[id_])) for id_, logprob in _told(token).items()), default=None)


def _kl(token: Candidate, reference: torch.Tensor) -> float | None:
    """KL(server || reference) over the tokens with reported logprobs, with all other tokens as one bucket."""
    if not (told := _told(token)):
        return None
    theirs = torch.tensor(list(told.values()), dtype=torch.float64).exp()
    ours = reference[list(told)].double().exp()
    p, q = (torch.cat([part, 1 - part.sum(0, keepdim=True)]).clamp(min=_TINY) for part in (theirs, ours))
    gap = float((p * (p / q).log() - p + q).sum())
    return gap if math.isfinite(gap) else math.inf


def _dtype(parameters: int) -> torch.dtype:
    """Picks the widest dtype that fits in 75% of free memory, so that loading cannot get a server OOM-killed."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # no container, or one without a limit
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    for dtype in (torch.float32, torch.bfloat16):
        if parameters * dtype.itemsize <= 0.75 * free:
            return dtype
    raise MemoryError(f"its {parameters / 1e9:.1f} billion weights do not fit the free memory")
