"""Prometheus metrics. Those that vLLM has keep its names, so its dashboards work."""

from bisect import bisect_right
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, generate_latest
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.utils import floatToGoString

_SECONDS = [scale * 10.0**power for power in range(-3, 3) for scale in (1, 2.5, 5)]
_SHORT_SECONDS = [scale * 10.0**power for power in range(-6, 2) for scale in (1, 3)]
_TOKENS = [scale * 10**power for power in range(6) for scale in (1, 2, 5)]


class Metrics:
    """One engine's metrics, in a registry of their own. No label holds a client's text."""

    def __init__(self, remote: Callable[[], list[Metric]] = list) -> None:
        """`remote` gives the `families` of the engine's process, if it has its own. They are added to these."""
        self._remote = remote
        self._registry = registry = CollectorRegistry()

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(name, text, labels, registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=registry)

        def histogram(name: str, text: str, buckets: list[float] | list[int], *labels: str) -> Histogram:
            return Histogram(name, text, labels, registry=registry, buckets=buckets)

        self.running = gauge("vllm:num_requests_running", "Sequences in the running batch.")
        self.waiting = gauge("vllm:num_requests_waiting", "Sequences that wait to be scheduled.")
        self.kv_usage = gauge("vllm:kv_cache_usage_perc", "The share of the KV cache in use, from 0 to 1.")
        self.kv_config = gauge(
            "vllm:cache_config_info", "The KV cache.", "block_size", "num_gpu_blocks", "enable_prefix_caching"
        )
        self.prompt_tokens = counter("vllm:prompt_tokens", "Tokens of prompts, once for each request.")
        self.reply_tokens = counter("vllm:generation_tokens", "Tokens of replies, the forced ones included.")
        self.preemptions = counter("vllm:num_preemptions", "Sequences preempted.")
        self.finished = counter("vllm:request_success", "Replies that ended without an error.", "finished_reason")
        self.prefix_queries = counter("vllm:prefix_cache_queries", "Tokens of prompts looked up in the prefix cache.")
        self.prefix_hits = counter("vllm:prefix_cache_hits", "Tokens of prompts found in the prefix cache.")
        self.drafted = counter("vllm:spec_decode_num_draft_tokens", "Tokens drafted.")
        self.accepted = counter("vllm:spec_decode_num_accepted_tokens", "Drafted tokens accepted.")

        self.first_token = histogram("vllm:time_to_first_token_seconds", "From arrival to the first token.", _SECONDS)
        self.between_tokens = _BulkHistogram(
            "vllm:inter_token_latency_seconds", "From one output to the next.", _SECONDS
        )
        registry.register(self.between_tokens)
        self.whole_time = histogram(
            "vllm:e2e_request_latency_seconds", "From arrival in the engine to the end.", _SECONDS
        )
        self.queue_time = histogram("vllm:request_queue_time_seconds", "From arrival to being scheduled.", _SECONDS)
        self.prefill_time = histogram(
            "vllm:request_prefill_time_seconds", "From being scheduled to the first token.", _SECONDS
        )
        self.decode_time = histogram("vllm:request_decode_time_seconds", "From the first token to the end.", _SECONDS)
        self.inference_time = histogram(
            "vllm:request_inference_time_seconds", "From being scheduled to the end.", _SECONDS
        )
        self.prompt_length = histogram("vllm:request_prompt_tokens", "Tokens in a prompt.", _TOKENS)
        self.reply_length = histogram("vllm:request_generation_tokens", "Tokens in a reply.", _TOKENS)

        self.compile_time = histogram(
            "maskwright:compile_seconds", "Compiles, refused ones too.", _SHORT_SECONDS, "backend"
        )
        self.guide_queries = counter("maskwright:guide_cache_queries", "Constraints looked up in the guide cache.")
        self.guide_hits = counter("maskwright:guide_cache_hits", "Constraints found compiled, or being compiled.")
        self.guide_bytes = gauge("maskwright:guide_cache_bytes", "Memory that the guide cache holds.")
        self.mask_time = histogram("maskwright:mask_seconds", "Finding the masks of one step.", _SHORT_SECONDS)
        self.forced_tokens = counter("maskwright:forced_tokens", "Tokens forced by a guide (jump-forward).")
        self.warnings = counter("maskwright:warnings", "Warnings on replies.", "code")
        self.errors = counter("maskwright:errors", "Requests that were refused, and replies that failed.", "code")

        self.pooling_texts = gauge("maskwright:pooling_texts", "Texts that wait to be embedded or reranked.")
        self.pooling_tokens = counter("maskwright:pooling_tokens", "Tokens embedded or reranked.", "task")
        self.pooling_time = histogram(
            "maskwright:pooling_request_seconds", "From arrival to the embeddings or scores.", _SECONDS, "task"
        )

    def families(self) -> list[Metric]:
        families = {family.name: family for family in self._registry.collect()}
        for remote in self._remote():
            samples = {(sample.name, *sample.labels.items()): sample for sample in families[remote.name].samples}
            for sample in remote.samples:
                own = samples.get(key := (sample.name, *sample.labels.items()))
                samples[key] = sample._replace(value=sample.value + (own.value if own else 0))
            families[remote.name].samples = list(samples.values())
        return list(families.values())

    def text(self, model_name: str) -> bytes:
        """In Prometheus' text format, with the label `model_name` on every sample."""
        return generate_latest(_Labelled(self.families(), {"model_name": model_name}))


class _BulkHistogram:
    """Takes a whole batch's values at once, from one thread."""

    def __init__(self, name: str, text: str, buckets: list[float]) -> None:
        self._name, self._text, self._bounds = name, text, [*buckets, float("inf")]
        self._counts, self._sum = [0] * len(self._bounds), 0.0

    def observe_all(self, values: list[float]) -> None:
        values = sorted(values)
        self._counts = [
            count + bisect_right(values, bound) for count, bound in zip(self._counts, self._bounds, strict=True)
        ]
        self._sum += sum(values)

    def collect(self) -> Iterator[Metric]:
        buckets = list(zip(map(floatToGoString, self._bounds), self._counts, strict=True))
        yield HistogramMetricFamily(self._name, self._text, buckets, self._sum)


class _Labelled:
    def __init__(self, families: list[Metric], labels: dict[str, str]) -> None:
        self._families, self._labels = families, labels

    def collect(self) -> Iterator[Metric]:
        for family in self._families:
            kept = (sample for sample in family.samples if not sample.name.endswith("_created"))
            family.samples = [sample._replace(labels=sample.labels | self._labels) for sample in kept]
            yield family
