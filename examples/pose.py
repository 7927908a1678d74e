"""Statistics of body keypoints with gaps, written once for NumPy, PyTorch and JAX.

    python examples/pose.py [keypoints.npz] [--backend torch] [--plot frame.png]

The file holds `points` (frames, people, joints, 2 or 3) and `confidence` (frames, people, joints),
which is 0 where a joint was not seen. Without a file, a synthetic waving figure is generated.
"""

import argparse
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from tensorops import MaskedTensor, Ops, Tensor, available_backends, get_ops

T = TypeVar("T", bound=Tensor)
Limbs = Sequence[tuple[int, int]]

TIME, JOINT, XYZ = -3, -2, -1  # counted from the end, so one clip and a batch both fit


def compute_limb_lengths(pose: MaskedTensor[T], limbs: Limbs) -> MaskedTensor[T]:
    """Return each limb's length in each frame; masked out if either joint is."""
    starts, ends = zip(*limbs, strict=True)
    return (pose[..., list(starts), :] - pose[..., list(ends), :]).vector_norm(
        XYZ, skip_masked=False
    )


def normalize_pose(pose: MaskedTensor[T], shoulders: tuple[int, int]) -> MaskedTensor[T]:
    """Return a clip centered between its shoulders, in units of their mean width."""
    center = pose[..., list(shoulders), :].mean(JOINT, keepdims=True, skip_masked=False)
    width = compute_limb_lengths(pose, [shoulders])[..., None]
    return (pose - center.mean(TIME, keepdims=True)) / width.mean(TIME, keepdims=True)


def compute_statistics(pose: MaskedTensor[T], limbs: Limbs) -> dict[str, MaskedTensor[T]]:
    """Return statistics over time, of a clip or a padded batch. The first limb is the shoulders."""
    pose = normalize_pose(pose, limbs[0])
    velocity = get_ops(pose).diff(pose, axis=TIME)
    return {
        "mean": pose.mean(TIME),
        "std": pose.std(TIME),
        "limb length": compute_limb_lengths(pose, limbs).mean(-2),
        "speed": velocity.vector_norm(XYZ, skip_masked=False).mean(-2),
    }


def get_limbs(joints: int) -> Limbs:
    """Return the limbs of OpenPose's 137 joints, or of an upper body in MediaPipe's order."""
    if joints == 137:
        body = [(2, 5), (2, 3), (3, 4), (5, 6), (6, 7), (0, 1), (1, 8), (8, 9), (8, 12)]
    else:
        body = [(0, 1), (0, 2), (2, 4), (1, 3), (3, 5), (0, 6), (1, 7), (6, 7)]
    wrists = (joints - 42, joints - 21) if joints >= 50 else ()  # two hands of 21 joints come last
    fingers = [(0 if end % 4 == 1 else end - 1, end) for end in range(1, 21)]
    return body + [(wrist + start, wrist + end) for wrist in wrists for start, end in fingers]


def generate_keypoints(frames: int = 60) -> dict[str, Any]:
    """Return a figure that waves. A tenth of its keypoints are missing, and one hip always is."""
    rng = np.random.default_rng(0)
    rest = [(40, 0), (-40, 0), (60, 50), (-70, 20), (60, 95), (-80, -30), (25, 110), (-25, 110)]
    points = np.add(rest, rng.normal(200, 1, (frames, 1, 8, 2)))
    points[:, 0, 5, 0] += 25 * np.sin(np.arange(frames) / 3)
    confidence = rng.random((frames, 1, 8)) > 0.1
    confidence[..., 7] = False
    return {"points": np.where(confidence[..., None], points, np.nan), "confidence": confidence}


def load(ops: Ops[T], data: Any) -> MaskedTensor[T]:
    """Return the first person's keypoints as (frames, joints, xyz)."""
    seen = ops.asarray(data["confidence"][:, 0, :, None] > 0)
    return MaskedTensor(ops.asarray(data["points"][:, 0], dtype="float32"), valid=seen)


def plot(frame: MaskedTensor[T], limbs: Limbs, path: str) -> None:
    """Save a picture of one frame. Matplotlib skips masked-out elements."""
    from matplotlib.figure import Figure

    x, y = frame.to_numpy_ma().T[:2]
    figure = Figure(figsize=(5, 5), layout="constrained")
    axes = figure.add_subplot(aspect="equal", xlabel="shoulder widths")
    axes.plot(x[np.transpose(limbs)], y[np.transpose(limbs)], color="tab:blue")
    axes.scatter(x, y, s=6, color="tab:orange", zorder=3)
    axes.invert_yaxis()
    figure.savefig(path)


def main(argv: Sequence[str] | None = None) -> None:
    """Print the body's limb lengths, for the whole recording and for three clips of it."""
    parser = argparse.ArgumentParser(description="Print statistics of body keypoints.")
    parser.add_argument("path", nargs="?", help="a .npz file with points and confidence")
    parser.add_argument("--backend", choices=available_backends(), default="numpy")
    parser.add_argument("--plot", metavar="FILE", help="save a picture of the middle frame")
    args = parser.parse_args(argv)

    pose = load(get_ops(args.backend), np.load(args.path) if args.path else generate_keypoints())
    frames, joints, _ = pose.shape
    limbs = get_limbs(joints)
    lengths = [frames // 6, frames // 3, frames - frames // 6 - frames // 3]
    whole = compute_statistics(pose, limbs)
    clips = compute_statistics(MaskedTensor.from_sequences(pose.split(lengths)), limbs)

    print(f"{frames} frames, {joints} joints, {1 - int(pose.count()) / pose.size:.0%} missing")
    print(f"joints never seen: {joints - int(whole['mean'][:, 0].count())}")
    print(f"mean speed: {whole['speed'].mean():.3f} shoulder widths a frame\n")
    print(f"{'limb':8}{'length':>7}   in clips of {lengths} frames")
    for index, (start, end) in enumerate(limbs[:8]):
        by_clip = "".join(f"{length:7.3f}" for length in clips["limb length"][:, index])
        print(f"{f'{start}-{end}':8}{whole['limb length'][index]:7.3f} {by_clip}")
    if args.plot:
        plot(normalize_pose(pose, limbs[0])[frames // 2], limbs, args.plot)


if __name__ == "__main__":
    main()
