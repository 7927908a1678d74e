import numpy as np
import pytest
import torch

from tensorops import get_ops
from tensorops.testing import assert_close


@pytest.fixture(scope="module")
def train(example):
    return example("train")


def test_compiled_backends_resume_from_each_other_with_the_same_losses(train):
    untrained = train.create_model("numpy")
    expected_model, expected = train.train_model(untrained, range(40), eager=True)
    assert expected[-1] < expected[0] / 10
    assert train.compute_accuracy(untrained) < 0.7
    for backends in [("numpy", "torch"), ("torch", "jax"), ("jax", "numpy")]:
        model, losses = train.train_and_resume(*backends, 40)
        assert get_ops(model).name == backends[1]
        np.testing.assert_allclose(losses, expected, rtol=1e-3, equal_nan=False)
        assert_close(model.norm.running_var, expected_model.norm.running_var, rtol=1e-3, atol=0)
        assert train.compute_accuracy(model) > 0.98


def test_the_loss_is_that_of_pytorch_on_the_unpadded_sequences(train):
    model = train.create_model("numpy").replace(dropout=train.nn.Dropout(0))
    x, labels = train.generate_batch(get_ops("numpy"), 64, seed=0)
    lengths, functional = x.valid[..., 0].sum(1), torch.nn.functional
    assert 0 in lengths
    weights = model.to("torch")
    embedded = torch.tensor(x.values[x.valid[..., 0]]) @ weights.embed.weight.T
    steps = functional.gelu(functional.batch_norm(embedded, None, None, training=True))
    items = [item for item in steps.split(lengths.tolist()) if len(item)]
    pooled = torch.stack([(item @ weights.query.weight[0]).softmax(0) @ item for item in items])
    logits = functional.linear(pooled, weights.head.weight, weights.head.bias)
    expected = functional.cross_entropy(logits, torch.tensor(labels[lengths > 0]))
    _, loss = train.update_model(model, x, labels, None)
    assert float(loss) == pytest.approx(float(expected), rel=1e-5)


def test_the_command_trains_without_pytorch_and_jax(train, run_python):
    program = f"""
        import runpy, sys
        sys.modules.update(torch=None, jax=None)
        runpy.run_path({train.__file__!r}, run_name="__main__")
    """
    words = run_python(program).split()
    assert words[:4] == ["numpy", "->", "numpy", "loss"]
    assert words.count("loss") == 1
    assert float(words[-1].removesuffix("%")) > 98
