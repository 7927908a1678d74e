import numpy as np
import pytest

from tensorops import MaskedTensor, get_ops
from tensorops.testing import assert_close


@pytest.fixture(scope="module")
def pose(example):
    return example("pose")


@pytest.fixture(params=["synthetic", "openpose", "mediapipe"])
def data(request, pose):
    if request.param != "synthetic":
        return dict(np.load(request.getfixturevalue("real_data") / f"pose_{request.param}.npz"))
    data = pose.generate_keypoints()
    data["points"][3, 0, [2, 4]], data["confidence"][3, 0, [2, 4]] = 200, True  # a limb of length 0
    return data


def compute_reference(data, limbs, frames=slice(None)):
    points = data["points"][frames, 0].astype("float32").astype("float64")
    missing = np.broadcast_to(data["confidence"][frames, 0, :, None] == 0, points.shape)
    a = np.ma.array(np.where(missing, 0, points), mask=missing)

    def norm(vectors):
        return np.ma.sqrt((vectors**2).sum(-1))

    left, right = (a[:, joint] for joint in limbs[0])
    a = (a - ((left + right) / 2).mean(0)) / norm(left - right).mean()
    lengths = np.ma.stack([norm(a[:, start] - a[:, end]) for start, end in limbs], axis=1)
    return {
        "mean": a.mean(0),
        "std": a.std(0),
        "limb length": lengths.mean(0),
        "speed": norm(a[1:] - a[:-1]).mean(0),
    }


def assert_matches(found, expected):
    expected = {name: MaskedTensor.from_numpy_ma(a) for name, a in expected.items()}
    assert_close(found, expected, rtol=1e-4, atol=1e-5, check_dtype=False)


def jit_on_jax(ops, function):
    """Return `function`, jitted on JAX, where each eager op would compile separately."""
    return ops.jit(function) if ops.name == "jax" else function


def test_a_clip_and_a_batch_equal_numpy_ma(ops, pose, data):
    clip = pose.load(ops, data)
    limbs = pose.get_limbs(clip.shape[1])

    def run(clip):
        batch = MaskedTensor.from_sequences([clip[:7], clip[7:40], clip[40:41]])
        return pose.compute_statistics(clip, limbs), pose.compute_statistics(batch, limbs)

    alone, batched = jit_on_jax(ops, run)(clip)
    assert_matches(alone, compute_reference(data, limbs))
    for row, frames in enumerate([slice(7), slice(7, 40)]):
        assert_matches(
            {name: x[row] for name, x in batched.items()}, compute_reference(data, limbs, frames)
        )
    assert batched["speed"][2].count() == 0  # one frame has no velocity


def test_gradients_are_finite_and_equal(pose, data):
    joints = data["points"].shape[2]
    limbs = [*pose.get_limbs(joints), *[(joint, joint + 1) for joint in range(joints - 1)]]
    gradients = []
    for ops in map(get_ops, ("torch", "jax")):
        clip = pose.load(ops, data)
        total = ops.grad(
            lambda x: sum(part.sum() for part in pose.compute_statistics(x, limbs).values())
        )
        gradients.append(ops.to_numpy(jit_on_jax(ops, total)(clip)))
    valid = np.asarray(clip.valid)
    assert not valid.any(axis=(0, 2)).all(), "a joint is never seen"
    assert joints == 178 or 0 in pose.compute_limb_lengths(clip, limbs), "a limb has length 0"
    for gradient in gradients:
        assert np.isfinite(gradient).all()
        assert gradient[valid].any()
        assert not gradient[~valid].any()
    np.testing.assert_allclose(*gradients, rtol=1e-2, atol=1e-3 * np.abs(gradients[0]).max())


def test_the_command(pose, tmp_path, capsys):
    np.savez(tmp_path / "keypoints.npz", **pose.generate_keypoints())
    pose.main([str(tmp_path / "keypoints.npz"), "--plot", str(tmp_path / "frame.png")])
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["joints", "never", "seen:", "1"] in lines
    assert ["0-1", *["1.000"] * 4] in lines
    assert ["1-7", *["--"] * 4] in lines
    assert (tmp_path / "frame.png").read_bytes().startswith(b"\x89PNG")


def test_a_keypoint_with_a_missing_coordinate_has_no_speed(pose):
    points = [[[0, 0], [1, 0], [0, 0]], [[0, 0], [1, 0], [3, np.nan]]]
    clip = MaskedTensor.from_nan(np.array(points, "float32"))
    assert pose.compute_statistics(clip, [(0, 1)])["speed"].tolist() == [0, 0, None]
