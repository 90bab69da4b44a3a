from server.harness import serving
from support.models import tiny_model


def test_cached_tokens_are_counted_once_a_prompt_and_never_across_salts(tokenizer):
    request = {"prompt": list(range(10, 50)), "max_tokens": 1}
    with serving(tiny_model(vocab_size=len(tokenizer)), tokenizer) as server:

        def cached(**fields):
            return server.reply(**request | fields)["usage"]["prompt_tokens_details"]["cached_tokens"]

        assert [cached(), cached(), cached(n=3), cached(prompt=[request["prompt"]] * 2)] == [0, 32, 32, 64]
        assert [cached(cache_salt="a"), cached(cache_salt="b"), cached(cache_salt="a")] == [0, 0, 32]
        *_, last = server.events(stream_options={"include_usage": True}, **request)
        assert last["usage"]["prompt_tokens_details"] == {"cached_tokens": 32}
        assert server.error(cache_salt=7, **request)["param"] == "cache_salt"
