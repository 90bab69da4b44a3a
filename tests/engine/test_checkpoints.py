"""Checkpoints load as they are published and give transformers' tokens, or are refused in one line."""

import shutil
from fnmatch import fnmatch
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.adapters import save_adapter
from support.models import tiny_model
from support.quantized import edit_json, save_bitsandbytes, save_compressed, save_fp8, save_gguf, save_mxfp4
from support.vision import noise, save_vision_model, user
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, Mxfp4Config

import maskwright as mw
from maskwright.cli import main
from maskwright.engine import EngineConfig
from maskwright.engine.loader import load_model
from maskwright.engine.models import gguf, quantized
from maskwright.templates import PromptError

PROMPTS = ["Hello world, the quick brown fox", "status"]
GREEDY = {"temperature": 0, "max_tokens": 8, "ignore_eos": True}
FORMATS = {
    "nf4": (partial(save_bitsandbytes, load_in_4bit=True, bnb_4bit_quant_type="nf4"), True),
    "fp8": (save_fp8, True),
    "w4a16": (partial(save_compressed, preset="W4A16"), True),
    "fp8 activations": (partial(save_compressed, preset="FP8_DYNAMIC"), False),
    "w8a8": (partial(save_compressed, preset="W8A8"), False),
}
"""How each is written, and whether its layers can be fused."""


def greedy(reference, tokenizer):
    prompts = [torch.tensor([tokenizer.encode(prompt)]) for prompt in PROMPTS]
    options = {"max_new_tokens": 8, "do_sample": False, "eos_token_id": None}
    return [reference.generate(input_ids=prompt, **options)[0, -8:].tolist() for prompt in prompts]


def replies(llm, **options):
    return [list(reply.token_ids) for reply in llm.generate(PROMPTS, **GREEDY, **options)]


@pytest.mark.parametrize("name", FORMATS)
def test_a_quantized_checkpoint_gives_transformers_tokens(tokenizer, tmp_path, name):
    save, is_fused = FORMATS[name]
    save(tiny_model(vocab_size=len(tokenizer), hidden_size=64, head_dim=16), tmp_path)
    tokenizer.save_pretrained(tmp_path)
    expected = greedy(AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), tokenizer)
    with mw.LLM(tmp_path, device="cpu") as llm:
        description = llm._runtime.info.description
        assert "paged" in description and ("fused" in description) == is_fused
        assert replies(llm) == expected


def test_mxfp4_is_expanded_on_a_cpu(tokenizer, tmp_path):
    save_mxfp4(tiny_model("gpt_oss", len(tokenizer)), tmp_path)
    tokenizer.save_pretrained(tmp_path)
    reference = AutoModelForCausalLM.from_pretrained(tmp_path, quantization_config=Mxfp4Config(dequantize=True))
    with mw.LLM(tmp_path, device="cpu") as llm:
        assert "paged" in llm._runtime.info.description and replies(llm) == greedy(reference.float(), tokenizer)


def test_bitsandbytes_int8_keeps_its_own_layers(tokenizer, tmp_path):
    """It picks outlier columns over a whole pass, so tokens match only for the same batches."""
    save_bitsandbytes(tiny_model(vocab_size=len(tokenizer), hidden_size=64), tmp_path, load_in_8bit=True)
    tokenizer.save_pretrained(tmp_path)
    expected = greedy(AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32), tokenizer)
    with mw.LLM(tmp_path, device="cpu", max_num_seqs=1, drafts=False, quantization="bitsandbytes") as llm:
        assert "paged" in llm._runtime.info.description and replies(llm) == expected


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_on_a_quantized_model(tokenizer, tmp_path):
    FORMATS["nf4"][0](tiny_model(vocab_size=len(tokenizer), hidden_size=64), tmp_path)
    tokenizer.save_pretrained(tmp_path)
    # With AVX-512 BF16, bitsandbytes' own kernel rounds to bfloat16 and refuses layers this small.
    adapted = save_adapter(AutoModelForCausalLM.from_pretrained(tmp_path).dequantize(), tmp_path / "lora")
    with mw.LLM(tmp_path, device="cpu", lora_modules={"a": tmp_path / "lora"}) as llm:
        assert replies(llm, adapter="a") == greedy(adapted, tokenizer) != replies(llm)


@pytest.fixture
def gguf_file(tokenizer, tmp_path):
    save_gguf(tiny_model(vocab_size=len(tokenizer)), tokenizer, path := tmp_path / "tiny-Q8_0.gguf")
    return path


def test_a_gguf_file_brings_its_tokenizer_and_template(tokenizer, gguf_file):
    reference = AutoModelForCausalLM.from_pretrained(gguf_file.parent, gguf_file=gguf_file.name, dtype=torch.float32)
    messages = [{"role": "user", "content": "Hello world"}]
    with mw.LLM(gguf_file, device="cpu", dtype="float32") as llm:
        assert "fused" in llm._runtime.info.description and replies(llm) == greedy(reference, tokenizer)
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=False)
        assert llm._runtime.inputs.renderer.chat(messages) == ids
        assert llm.chat(messages, mw.Choice(["yes", "no"])).text in ("yes", "no")
    assert "reference" not in mw.diagnose({"messages": messages, **GREEDY}, gguf_file).summary


def test_a_quant_picks_one_file_of_a_repository(gguf_file, tmp_path, monkeypatch):
    files = [
        "m-bf16.gguf",
        "m.f16.gguf",
        "mmproj-f16.gguf",
        "m-Q4_K_M.gguf",
        "m-IQ4_K.gguf",
        "m-Q8_0-00001-of-00002.gguf",
    ]
    (cache := tmp_path / "cache").mkdir()

    def download(repo, revision, allow_patterns, ignore_patterns):
        for file in files:
            if any(fnmatch(file, pattern) for pattern in allow_patterns) and not fnmatch(file, ignore_patterns):
                shutil.copy(gguf_file, cache / file)
        return cache

    monkeypatch.setattr(gguf, "snapshot_download", download)
    monkeypatch.setattr(gguf, "list_repo_files", lambda repo, revision: ["README.md", *files])
    found = [gguf.find_gguf(f"org/m:{quant}", None).name for quant in ("F16", "q4_k_m", "m-bf16.gguf")]
    assert found == ["m.f16.gguf", "m-Q4_K_M.gguf", "m-bf16.gguf"] and len(list(cache.iterdir())) == 3
    with pytest.raises(ValueError, match=r"no GGUF file for Q4_K; it has: m-bf16\.gguf, "):
        gguf.find_gguf("org/m:Q4_K", None)
    with pytest.raises(ValueError, match="several parts"):
        gguf.find_gguf("org/m:Q8_0", None)


def refusal(capsys, model, *flags):
    """From `generate`, which loads the model in this process."""
    with pytest.raises(SystemExit):
        main(["generate", "Hello", "--model", str(model), *flags])
    return capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"quant_method": "awq"}, "pip install 'maskwright[gptq]'"),
        ({"load_in_4bit": True}, "pip install 'maskwright[bitsandbytes]'"),
        ({"quant_method": "compressed-tensors"}, "pip install 'maskwright[compressed-tensors]'"),
        ({"quant_method": "exl2"}, "a format that transformers does not read: exl2"),
    ],
)
def test_a_format_without_its_library_is_one_line(tmp_path, monkeypatch, capsys, settings, problem):
    tiny_model().config.save_pretrained(tmp_path)
    edit_json(tmp_path / "config.json", quantization_config=settings)
    monkeypatch.setattr(quantized, "find_spec", lambda name: None)
    assert refusal(capsys, tmp_path).endswith(problem)


def test_what_cannot_be_served_is_one_line(tmp_path, capsys):
    tiny_model().save_pretrained(tmp_path)
    assert "the checkpoint's format is unquantized" in refusal(capsys, tmp_path, "--quantization", "awq")
    edit_json(tmp_path / "config.json", num_hidden_layers=3)
    assert "lacks 9 of the weights of a LlamaForCausalLM" in refusal(capsys, tmp_path)
    assert load_model(EngineConfig(str(tmp_path), skip_self_check=True)).config.num_hidden_layers == 3
    for kind in ("bart", "bert", "vit"):
        AutoConfig.for_model(kind).save_pretrained(tmp_path)
        assert f"it is a {kind} model" in refusal(capsys, tmp_path)
    (tmp_path / "page.gguf").write_text("<html>")
    assert "not a GGUF file" in refusal(capsys, tmp_path / "page.gguf")


TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
QWEN3_5 = {"text": ("qwen3_5_text", {}), "model": {"vision_config": TOWER}, "images": {}}


@pytest.mark.parametrize("skip_self_check", [False, True])
@pytest.mark.parametrize(("family", "recipe"), [("gemma3", None), ("qwen3_vl", None), ("qwen3_5", QWEN3_5)])
def test_a_checkpoint_without_its_vision_weights_serves_text(tmp_path, caplog, family, recipe, skip_self_check):
    save_vision_model(tmp_path, family, recipe)
    weights = load_file(tmp_path / "model.safetensors")
    save_file({name: weights[name] for name in weights if "vis" not in name}, tmp_path / "model.safetensors")
    with mw.LLM(tmp_path, skip_self_check=skip_self_check) as llm:
        assert len(llm.chat([user("Hi")], **GREEDY).token_ids) == 8
        with pytest.raises(PromptError, match="no vision tower"):
            llm.chat([user(noise(0))])
    assert "served without its vision tower" in caplog.text


def test_a_tower_that_lacks_its_library_gives_way_to_the_text_only_class(tmp_path, caplog, monkeypatch):
    def fail(**_):
        raise ImportError("it needs timm")

    save_vision_model(tmp_path, "qwen3_5", QWEN3_5)
    monkeypatch.setattr(AutoModelForImageTextToText, "from_pretrained", fail)
    assert type(load_model(EngineConfig(str(tmp_path)))).__name__ == "Qwen3_5ForCausalLM"
    assert "served without its vision tower: it needs timm" in caplog.text


def test_a_multimodal_checkpoint_without_a_text_weight_is_refused(tmp_path, capsys):
    save_vision_model(tmp_path, "gemma3")
    weights = load_file(tmp_path / "model.safetensors")
    save_file({name: weights[name] for name in weights if "up_proj" not in name}, tmp_path / "model.safetensors")
    assert "it lacks 2 of the weights" in refusal(capsys, tmp_path)
