"""The real model against Hugging Face transformers. It needs a download: `nox -s model`."""

import numpy as np
import pytest

from tensorops import MaskedTensor, get_ops

pytestmark = pytest.mark.model

SENTENCES = [
    "The cat sleeps on the sofa.",
    "A kitten is taking a nap on the couch in the living room, next to the café's window.",
    "Rates rose.",
    "",
]
BACKENDS = ["numpy", "torch", "jax"]


@pytest.fixture(scope="module")
def minilm(example):
    return example("sentence_embeddings")


@pytest.fixture(scope="module")
def reference(minilm):
    """The recipe on the model's card: the mean over real tokens, scaled to length 1."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(minilm.MODEL).eval()
    tokenizer = AutoTokenizer.from_pretrained(minilm.MODEL)

    def embed(sentences):
        batch = tokenizer(
            sentences, padding=True, truncation=True, max_length=256, return_tensors="pt"
        )
        weights = batch["attention_mask"][..., None]
        pooled = (model(**batch).last_hidden_state * weights).sum(1) / weights.sum(1)
        return torch.nn.functional.normalize(pooled)

    return model, embed


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("sentences", [SENTENCES, ["long " * 400, "short"]], ids=["mixed", "cut"])
def test_embeddings_match_transformers(minilm, reference, backend, sentences):
    ops = get_ops(backend)
    vectors = minilm.embed(minilm.load_weights(ops), minilm.tokenize(ops, sentences))
    expected = reference[1](sentences).detach().numpy()
    np.testing.assert_allclose(ops.to_numpy(vectors.filled(np.nan)), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("backend", ["torch", "jax"])
def test_a_row_of_padding_does_not_change_the_gradients(minilm, reference, backend):
    model, embed = reference
    model.zero_grad()
    direction = np.linspace(-1, 1, 384, dtype="float32")
    (embed(SENTENCES) * get_ops("torch").asarray(direction)).sum().backward()

    ops = get_ops(backend)
    tokens = minilm.tokenize(ops, SENTENCES)
    out_of_vocabulary = ops.full((1, tokens.shape[1]), 10**6)
    tokens = ops.concat([tokens, MaskedTensor(out_of_vocabulary, valid=[[False]])])
    weights = minilm.load_weights(ops)
    assert minilm.embed(weights, tokens).count(1).tolist() == [384, 384, 384, 384, 0]

    gradients = ops.grad(lambda w: (minilm.embed(w, tokens) * ops.asarray(direction)).sum())(
        weights
    )
    assert len(gradients) == 101
    for name, gradient in gradients.items():
        expected = model.get_parameter(name).grad.numpy()
        np.testing.assert_allclose(
            ops.to_numpy(gradient), expected, 1e-3, 1e-4, equal_nan=False, err_msg=name
        )


def test_the_command_prints_similarities(minilm, reference, capsys):
    minilm.main(SENTENCES[:3])
    lines = capsys.readouterr().out.splitlines()
    vectors = reference[1](SENTENCES[:3]).detach().numpy()
    printed = [[float(word) for word in line.split()[:3]] for line in lines]
    np.testing.assert_allclose(printed, vectors @ vectors.T, atol=1e-3)
    assert lines[2].endswith("Rates rose.")
