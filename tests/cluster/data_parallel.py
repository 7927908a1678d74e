"""Train a masked model as one of several JAX processes, and print a JSON report.

Arguments: the process count, this process's index, and the coordinator's port.
"""

import functools
import json
import sys

import jax
import numpy as np
from jax._src.lib import _jax
from jax.sharding import NamedSharding, PartitionSpec

from tensorops import MaskedTensor, get_ops

ops = get_ops("jax")
BATCH, TIME, VOCABULARY_SIZE, WIDTH, CLASSES = 8, 6, 11, 5, 3


def compute_loss(weights, tokens, labels):
    hidden = ops.tanh(ops.index_select(weights["embedding"], tokens, axis=0))
    scores = ops.log_softmax(ops.linear(ops.mean(hidden, axis=1), weights["output"]))
    return -ops.mean(ops.gather(scores, labels[:, None], axis=1))


@ops.jit
def train_step(weights, tokens, labels):
    value, gradient = ops.value_and_grad(compute_loss)(weights, tokens, labels)
    return value, {name: weights[name] - gradient[name] for name in weights}


def initialize_distributed(process_count, process_index, port):
    # By default, Gloo listens on the address of the hostname.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname="127.0.0.1"
    )
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(
        address,
        process_count,
        process_index,
        coordinator_bind_address=address,
        cluster_detection_method="deactivate",
        initialization_timeout=60,
    )


def capture_error(function, *args):
    try:
        ops.synchronize(function(*args))
    except Exception as error:
        return f"{type(error).__name__}: {error}"


def main(process_count, process_index, port):
    if process_count > 1:
        initialize_distributed(process_count, process_index, port)
    rows = NamedSharding(jax.make_mesh((jax.device_count(),), ("data",)), PartitionSpec("data"))

    def make_global_array(array):
        """Return the whole batch, of which this process contributes its own rows."""
        local_rows = np.split(array.astype("int32"), process_count)[process_index]
        return jax.make_array_from_process_local_data(rows, local_rows)

    random = np.random.default_rng(0)
    # The processes hold different numbers of valid rows, so a mean of their means would be wrong.
    lengths = np.array([6, 0, 0, 2, 3, 1, 6, 4])
    token_ids = random.integers(0, VOCABULARY_SIZE, (BATCH, TIME))
    token_ids[np.arange(TIME) >= lengths[:, None]] = 10**6
    tokens = MaskedTensor.from_lengths(make_global_array(token_ids), make_global_array(lengths))
    labels = make_global_array(random.integers(0, CLASSES, BATCH))
    weights = {
        "embedding": ops.random_normal((VOCABULARY_SIZE, WIDTH), seed=1),
        "output": ops.random_normal((CLASSES, WIDTH), seed=2),
    }
    losses = []
    for _ in range(4):
        value, weights = train_step(weights, tokens, labels)
        losses.append(float(value))
    bad_labels = make_global_array(np.array([0] * (BATCH - 1) + [CLASSES]))
    report = {
        "losses": losses,
        "output": ops.to_numpy(weights["output"]).tolist(),
        "local_row_count": sum(len(shard.data) for shard in tokens.valid.addressable_shards),
        "eager_error": capture_error(compute_loss, weights, tokens, bad_labels),
        "compiled_error": capture_error(train_step, weights, tokens, bad_labels),
    }
    print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
