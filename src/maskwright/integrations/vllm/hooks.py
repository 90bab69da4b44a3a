"""Wraps three of vLLM's methods, since it has no registry of structured-output backends."""

import inspect
import logging
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache, wraps
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams, check_json_nesting
from vllm.v1.structured_output import StructuredOutputManager

from maskwright.guided import Choice, Constraint, ConstraintError, Grammar, Regex
from maskwright.guided.masks import Mask
from maskwright.integrations.compiler import Compiler, json_constraint
from maskwright.integrations.request_guide import Row, fill_rows
from maskwright.integrations.vllm.grammar import VllmGrammar

BACKEND = "maskwright"

logger = logging.getLogger("vllm.maskwright")


def install() -> None:
    """Wraps all the methods, or none if the parameters of one have changed."""
    hooks: list[tuple[type, Callable[..., Any]]] = [
        (SamplingParams, _validate_structured_outputs),
        (StructuredOutputManager, grammar_init),
        (StructuredOutputManager, grammar_bitmask),
    ]
    for owner, hook in hooks:
        expected, found = (list(inspect.signature(each).parameters) for each in (hook, getattr(owner, hook.__name__)))
        if expected[2:] != found[1:]:
            raise TypeError(f"{owner.__name__}.{hook.__name__} takes {found[1:]}, not {expected[2:]}")
    if not hasattr(StructuredOutputManager, "_get_constraint_bounds"):
        raise TypeError("StructuredOutputManager has no _get_constraint_bounds")
    for owner, hook in hooks:
        _wrap(owner, hook)


def _wrap(owner: type, hook: Callable[..., Any]) -> None:
    original = getattr(owner, hook.__name__)
    if getattr(original, "hook", None) is not hook:  # vLLM may load a plug-in twice
        wrapper: Any = wraps(original)(lambda *args, **kwargs: hook(original, *args, **kwargs))
        wrapper.hook = hook
        setattr(owner, hook.__name__, wrapper)


def _validate_structured_outputs(
    original: Callable[..., None], params: Any, model_config: Any, structured_outputs_config: Any, tokenizer: Any
) -> None:
    """Runs on the API server's event loop. A constraint that is slow to check is left for `grammar_init` to refuse."""
    asked = params.structured_outputs
    is_ours = (
        all(each is not None for each in (asked, structured_outputs_config, tokenizer))
        and asked.structural_tag is None
        and asked.json_object is not False
        and not model_config.is_diffusion
    )
    compiler = _compiler(tokenizer, model_config.get_vocab_size()) if is_ours else None
    if compiler is None:
        return original(params, model_config, structured_outputs_config, tokenizer)
    check_json_nesting(asked.json)
    try:
        compiler.check(_constraint(asked, structured_outputs_config))
    except ConstraintError as error:
        raise VLLMValidationError(f"Invalid structured outputs: {error}") from None
    asked._backend = BACKEND
    return None


def grammar_init(original: Callable[..., None], manager: Any, request: Any) -> None:
    """Runs in the engine core. An exception in the future is a 400 for that request."""
    params, config = request.sampling_params, manager.vllm_config
    if request.structured_output_request is None or params.structured_outputs._backend != BACKEND:
        return original(manager, request)
    compiler = _compiler(manager.tokenizer, config.model_config.get_vocab_size())

    def create() -> VllmGrammar:
        if compiler is None:
            raise ValueError("Maskwright cannot read the model's tokenizer")
        guide = compiler.compile(_constraint(params.structured_outputs, config.structured_outputs_config))
        stop_ids = params.all_stop_token_ids or compiler.vocabulary.stop_ids
        return VllmGrammar(guide, [stop for stop in stop_ids if stop < compiler.vocabulary.size], request, config)

    future: Future[VllmGrammar] = manager.executor.submit(create)
    if not manager._use_async_grammar_compilation:  # every rank must see the grammar become ready in the same step
        future.exception()
    request.structured_output_request.grammar = future
    return None


def grammar_bitmask(
    original: Callable[..., Mask | None],
    manager: Any,
    requests: dict[str, Any],
    structured_output_request_ids: list[str],
    scheduled_spec_decode_tokens: dict[str, list[int]],
) -> Mask | None:
    """Runs in each step. Tells our grammars their budgets before vLLM fills the bitmask, and edits their rows after."""
    ours: dict[int, VllmGrammar] = {}
    deferred: list[Row] = []
    for position, request_id in enumerate(structured_output_request_ids):
        request = requests[request_id]
        if isinstance(grammar := request.structured_output_request.grammar, VllmGrammar):
            ours[position] = grammar
            with grammar.guide.latching():
                grammar.begin_step(manager, request, scheduled_spec_decode_tokens.get(request_id, []), deferred)
    bitmask = original(manager, requests, structured_output_request_ids, scheduled_spec_decode_tokens)
    if bitmask is not None and ours:
        fill_rows(deferred, bitmask)
        stride = len(bitmask) // len(structured_output_request_ids)
        for position, grammar in ours.items():
            with grammar.guide.latching():
                grammar.end_step(bitmask[position * stride : (position + 1) * stride])
    return bitmask


@lru_cache(maxsize=4)
def _compiler(tokenizer: Any, vocab_size: int) -> Compiler | None:
    try:
        return Compiler(tokenizer, vocab_size)
    except Exception as error:
        logger.error("Maskwright cannot read this tokenizer, so vLLM keeps its own structured outputs: %s", error)
        return None


def _constraint(asked: Any, config: Any) -> Constraint:
    if asked.regex is not None:
        return Regex(asked.regex)
    if asked.choice is not None:
        return Choice(asked.choice)
    if asked.grammar is not None:
        return Grammar(asked.grammar)
    is_compact = asked.disable_any_whitespace or config.disable_any_whitespace
    schema = {"type": "object"} if asked.json is None else asked.json
    return json_constraint(schema, "" if is_compact else asked.whitespace_pattern)
