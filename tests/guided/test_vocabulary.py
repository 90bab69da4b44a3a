import random
import re

import pytest
from support.guides import allowed, compile_guide, random_text
from support.tokenizers import byte_level_tokenizer, sentencepiece_tokenizer
from tokenizers import Tokenizer, decoders, models, normalizers
from transformers import PreTrainedTokenizerFast

import maskwright as mw

TEXTS = ['{"name": "Ada"}', " Hello  world\n", "é日本😀", "\x00\t\x7f\xa0\xad", "<0x41>"]


@pytest.fixture(params=[byte_level_tokenizer, sentencepiece_tokenizer])
def tokenizer(request):
    return request.param()


@pytest.mark.parametrize("text", [*TEXTS, "a<|im_end|>"])
def test_encoding_spells_exactly_the_text(tokenizer, text):
    vocabulary = mw.Vocabulary.from_tokenizer(tokenizer)
    assert vocabulary.decode(vocabulary.encode(text)) == text.encode()


def test_tokens_are_the_bytes_that_the_tokenizer_decodes(tokenizer):
    vocabulary = mw.Vocabulary.from_tokenizer(tokenizer)
    lead = vocabulary.encode("a")
    for token, spelled in enumerate(vocabulary.tokens):
        if spelled:
            assert tokenizer.decode([*lead, token]) == "a" + spelled.decode(errors="replace")
    assert {bytes([byte]) for byte in range(256)} <= set(vocabulary.tokens)


def test_the_leading_space_of_sentencepiece_is_text():
    tokenizer = sentencepiece_tokenizer()
    vocabulary = mw.Vocabulary.from_tokenizer(tokenizer)
    assert vocabulary.decode(tokenizer.encode("Hello")) == b" Hello"
    assert tokenizer.encode("Hello")[0] not in allowed(compile_guide(mw.Regex("Hello"), vocabulary).matcher())


def test_a_character_may_be_split_over_tokens(tokenizer):
    vocabulary = mw.Vocabulary.from_tokenizer(tokenizer)
    matcher = compile_guide(mw.Regex("😀"), vocabulary).matcher()
    for byte in "😀".encode():
        (token,) = allowed(matcher)
        assert vocabulary.tokens[token] == bytes([byte])
        matcher.advance(token)
    assert allowed(matcher) == [tokenizer.eos_token_id]


def test_random_walks_match(tokenizer):
    vocabulary, pattern = mw.Vocabulary.from_tokenizer(tokenizer), r"( ?[a-zé]+ [^\x00-\x7f]){2,3}"
    guide, rng = compile_guide(mw.Regex(pattern), vocabulary), random.Random(0)
    assert all(re.fullmatch(pattern, random_text(guide, rng, vocabulary)) for _ in range(30))


def test_special_tokens_are_never_text_but_other_added_tokens_are(tokenizer):
    tokenizer.add_tokens(["<think>", "日 本"])
    vocabulary = mw.Vocabulary.from_tokenizer(tokenizer)
    anything = allowed(compile_guide(mw.Regex("(?s).+"), vocabulary).matcher())
    assert not set(tokenizer.convert_tokens_to_ids(["<|im_start|>", "<|im_end|>", "<fim_prefix>"])) & set(anything)
    assert vocabulary.decode(anything[-2:]) == "<think>日 本".encode()


@pytest.mark.parametrize("extra", [-10, 100])
def test_masks_are_as_wide_as_the_logits(tokenizer, extra):
    size = len(tokenizer) + extra
    vocabulary = mw.Vocabulary.from_tokenizer(tokenizer, size=size)
    matcher = compile_guide(mw.Regex("(?s).*"), vocabulary).matcher()
    assert len(matcher.mask()) == -(-size // 32)
    assert max(allowed(matcher)) == min(size, len(tokenizer)) - 1


def test_each_stop_token_ends_a_text_and_none_is_text():
    vocabulary = mw.Vocabulary([b"a", b"aa", None, b""], stop_ids=[2, 1, 2])
    matcher = compile_guide(mw.Regex("a+"), vocabulary).matcher()
    assert allowed(matcher) == [0]
    matcher.advance(0)
    assert allowed(matcher) == [0, 1, 2]


def test_a_text_that_the_tokenizer_would_change_has_no_encoding(tokenizer):
    tokenizer.backend_tokenizer.normalizer = normalizers.Lowercase()
    assert mw.Vocabulary.from_tokenizer(tokenizer).encode("Hello") is None


def test_the_fingerprint_follows_tokens_and_stops():
    settings = [([b"a", None, None], [1]), ([b"b", None, None], [1]), ([b"a", None, None], [2])]
    assert len({mw.Vocabulary(*setting).fingerprint for setting in settings * 2}) == 3


@pytest.mark.parametrize(("stop_ids", "message"), [([], "needs a stop token"), ([2], "among"), ([-1], "among")])
def test_bad_stop_ids(stop_ids, message):
    with pytest.raises(ValueError, match=message):
        mw.Vocabulary([b"a", None], stop_ids)


def test_other_kinds_of_tokenizer_are_refused():
    wordpiece = Tokenizer(models.WordPiece({"a": 0, "[UNK]": 1}))
    wordpiece.decoder = decoders.WordPiece()
    with pytest.raises(ValueError, match="only byte-level BPE and SentencePiece"):
        mw.Vocabulary.from_tokenizer(PreTrainedTokenizerFast(tokenizer_object=wordpiece))
