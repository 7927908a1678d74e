"""GPT-2 against transformers. The tests of the real weights need a download: `nox -s model`."""

import jax
import numpy as np
import pytest
import torch

from tensorops import MaskedTensor, get_ops

BACKENDS = ["numpy", "torch", "jax"]
TINY_PROMPTS = [[3, 14, 15, 9, 26], [5], [8, 9, 7]]
TINY_LAYERS = {
    "wte": (32, 128),
    "wpe": (16, 128),
    "h.0.ln_1": (128,),
    "h.0.attn.c_attn": (384, 128),
    "h.0.attn.c_proj": (128, 128),
    "h.0.ln_2": (128,),
    "h.0.mlp.c_fc": (16, 128),
    "h.0.mlp.c_proj": (128, 16),
    "ln_f": (128,),
}


@pytest.fixture(scope="module")
def gpt2(example):
    return example("text_generation")


def create_tiny_weights(ops):
    random, weights = np.random.default_rng(0), {}
    for name, shape in TINY_LAYERS.items():
        weights[f"{name}.weight"] = random.normal(0, 0.5, shape)
        weights[f"{name}.bias"] = random.normal(0, 0.01, shape[:1])
    return {name: ops.asarray(x, dtype="float32") for name, x in weights.items()}


def pad_prompts(ops, prompts):
    return MaskedTensor.from_sequences([ops.asarray(ids) for ids in prompts], side="left")


@pytest.fixture(scope="module")
def tiny_tokens(gpt2):
    """The tokens after each prompt alone, each computed from the whole text and an empty cache."""
    weights, rows = create_tiny_weights(get_ops("numpy")), [list(ids) for ids in TINY_PROMPTS]
    for ids in rows * 6:
        cache = gpt2.create_cache(weights, 1, len(ids))
        ids.append(int(gpt2.predict_next(weights, np.array([ids]), cache)[0].argmax()))
    assert all(len(set(ids[-6:])) > 2 for ids in rows)
    return [ids[-6:] for ids in rows]


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_a_padded_batch_with_a_cache_matches_each_prompt_alone(gpt2, tiny_tokens, backend):
    ops = get_ops(backend)
    tokens = gpt2.generate(create_tiny_weights(ops), pad_prompts(ops, TINY_PROMPTS), 6)
    assert tokens.tolist() == tiny_tokens


def test_torch_compiles_the_prompt_and_one_decoding_step(gpt2, tiny_tokens):
    ops, graphs = get_ops("torch"), []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph.forward

    step = torch.compile(gpt2.predict_next, backend=record_graph, fullgraph=True)
    tokens = gpt2.generate(create_tiny_weights(ops), pad_prompts(ops, TINY_PROMPTS), 6, step)
    assert tokens.tolist() == tiny_tokens
    assert len(graphs) == 2


def test_jax_compiles_the_prompt_and_one_decoding_step(gpt2, tiny_tokens, caplog):
    ops = get_ops("jax")
    weights, prompts = create_tiny_weights(ops), pad_prompts(ops, TINY_PROMPTS)
    with jax.log_compiles():
        tokens = gpt2.generate(weights, prompts, 6, ops.jit(gpt2.predict_next))
    assert tokens.tolist() == tiny_tokens
    assert sum(line.startswith("Compiling jit(predict_next)") for line in caplog.messages) == 2


@pytest.fixture(scope="module")
def reference(gpt2):
    """The tokenizer, the ids of the prompts, and the 20 tokens that each gets alone."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(gpt2.MODEL).eval()
    tokenizer = AutoTokenizer.from_pretrained(gpt2.MODEL)
    prompts = tokenizer(gpt2.PROMPTS)["input_ids"]
    options = {"max_new_tokens": 20, "do_sample": False, "eos_token_id": None}
    outputs = [model.generate(torch.tensor([ids]), **options)[0, len(ids) :] for ids in prompts]
    return tokenizer, prompts, [ids.tolist() for ids in outputs]


@pytest.mark.model
@pytest.mark.parametrize(
    ("backend", "is_compiled"),
    [*[(backend, False) for backend in BACKENDS], ("torch", True), ("jax", True)],
)
def test_tokens_match_transformers(gpt2, reference, backend, is_compiled):
    ops, (_, prompts, expected) = get_ops(backend), reference
    step = ops.jit(gpt2.predict_next) if is_compiled else gpt2.predict_next
    tokens = gpt2.generate(gpt2.load_weights(ops), pad_prompts(ops, prompts), 20, step)
    assert tokens.tolist() == expected


@pytest.mark.model
def test_the_command_prints_continuations(gpt2, reference, capsys):
    tokenizer, prompts, expected = reference
    gpt2.main(["--tokens", "3"])
    texts = [tokenizer.decode(ids + new[:3]) for ids, new in zip(prompts, expected, strict=True)]
    assert capsys.readouterr().out.splitlines() == [repr(text) for text in texts]
