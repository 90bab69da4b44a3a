import pytest
from server.harness import HI, error_of

TOOLS = [{"type": "function", "function": {"name": "look_up"}}]


@pytest.mark.parametrize(
    "body",
    [
        {"prompt": "<fim_prefix>Hello é"},
        {"messages": HI},
        {"messages": HI, "add_generation_prompt": False},
        {"messages": HI, "tools": TOOLS},
    ],
)
def test_the_tokens_are_those_that_the_model_is_shown(server, body):
    tokens = server.prompt_for(**body)
    reply = server.client.post("/tokenize", json=body).json()
    assert reply == {"count": len(tokens), "max_model_len": 1024, "tokens": tokens, "token_strs": None}


def test_tokens_can_be_named(server):
    reply = server.client.post("/tokenize", json={"prompt": "Hello world<|im_end|>", "return_token_strs": True})
    assert reply.json()["token_strs"] == ["Hello", "Ġworld", "<|im_end|>"]


@pytest.mark.parametrize("prompt", ["", "a , b . é 😀\r\n<|im_end|>", "longer than the context " * 1000])
def test_a_text_comes_back_unchanged(server, prompt):
    tokens = server.client.post("/tokenize", json={"model": "org/second", "prompt": prompt}).json()["tokens"]
    assert server.client.post("/detokenize", json={"tokens": tokens}).json() == {"prompt": prompt}


@pytest.mark.parametrize(
    ("route", "body", "status", "param"),
    [
        ("/tokenize", {}, 400, "prompt"),
        ("/tokenize", {"prompt": "Hi", "messages": HI}, 400, "prompt"),
        ("/tokenize", {"prompt": ["a", "b"]}, 400, "prompt"),
        ("/tokenize", {"messages": []}, 400, "messages"),
        ("/tokenize", {"messages": HI, "chat_template": "mine"}, 400, "chat_template"),
        ("/tokenize", {"prompt": "Hi", "model": "other"}, 404, "model"),
        ("/detokenize", {}, 400, "tokens"),
        ("/detokenize", {"tokens": [1, "2"]}, 400, "tokens[1]"),
        ("/detokenize", {"tokens": [1, -1]}, 400, "tokens[1]"),
        ("/detokenize", {"tokens": [2**70]}, 400, "tokens[0]"),
        ("/detokenize", {"tokens": [], "model": "other"}, 404, "model"),
    ],
)
def test_a_bad_request_names_its_field(server, route, body, status, param):
    assert error_of(server.client.post(route, json=body), status)["param"] == param


def test_a_model_card_has_vllms_fields(server):
    card = server.client.get("/v1/models/org/second").json()
    assert card.items() >= {"root": "first", "parent": None, "max_model_len": 1024, "permission": []}.items()
