"""wav2vec2 and ResNet-18 against each item alone in transformers: `nox -s model`."""

import wave

import numpy as np
import pytest

from tensorops import MaskedTensor, get_ops

pytestmark = pytest.mark.model


def make_clip(sample_count):
    """Return a harmonic tone of varying pitch and amplitude, which the model reads as letters."""
    time = np.arange(sample_count) / 16_000
    phase = 2 * np.pi * (120 * time + 6 * np.sin(5 * time))
    voiced = sum(
        np.sin(n * phase) * np.exp(-(((n - 6 - 3 * np.sin(9 * time)) / 3) ** 2))
        for n in range(1, 20)
    )
    noise = np.random.default_rng(sample_count).normal(0, 0.01, sample_count)
    return (0.1 * voiced * np.sin(7 * time) ** 2 + noise).astype("float32")


CLIPS = [make_clip(sample_count) for sample_count in (16_000, 9_377, 400)]
IMAGES = [
    np.random.default_rng(0).standard_normal((3, *size), "float32")
    for size in ((96, 64), (47, 113), (65, 33), (1, 1))
]


def pad_with_nan(ops, items, side):
    batch = MaskedTensor.from_sequences([ops.asarray(x) for x in items], side=side)
    return batch + ops.where(batch._valid, 0.0, np.nan)


@pytest.fixture(scope="module")
def speech(example):
    return example("speech_recognition")


@pytest.fixture(scope="module")
def vision(example):
    return example("image_classification")


@pytest.fixture(scope="module")
def run_wav2vec2(speech):
    from transformers import AutoModelForCTC, Wav2Vec2FeatureExtractor

    model = AutoModelForCTC.from_pretrained(speech.MODEL).eval().requires_grad_(False)
    extractor = Wav2Vec2FeatureExtractor.from_pretrained(speech.MODEL)

    def run(clip):
        inputs = extractor(clip, sampling_rate=speech.SAMPLE_RATE, return_tensors="pt")
        return model(inputs.input_values).logits[0].numpy()

    return run


@pytest.fixture(scope="module")
def resnet(vision):
    from transformers import AutoModelForImageClassification

    return AutoModelForImageClassification.from_pretrained(vision.MODEL).eval()


def run_resnet(model, image):
    return model(get_ops("torch").asarray(image[None])).logits[0]


@pytest.mark.parametrize("side", ["right", "left"])
def test_each_clip_gets_its_own_logits(ops, speech, run_wav2vec2, side):
    logits = speech.compute_logits(speech.load_weights(ops.name), pad_with_nan(ops, CLIPS, side))
    for clip, actual in zip(CLIPS, logits.to_numpy_ma(), strict=True):
        frames = actual.compressed().reshape(-1, 32)
        np.testing.assert_allclose(frames, run_wav2vec2(clip), rtol=0, atol=1e-3, strict=True)


@pytest.mark.parametrize("side", ["right", "left"])
def test_each_image_gets_its_own_logits(ops, vision, resnet, side):
    logits = vision.compute_logits(vision.load_weights(ops.name), pad_with_nan(ops, IMAGES, side))
    expected = [run_resnet(resnet, image).detach().numpy() for image in IMAGES]
    np.testing.assert_allclose(ops.to_numpy(logits.filled(np.nan)), expected, rtol=0, atol=1e-4)


def test_gradients_are_the_sum_over_the_images_alone(ops, vision, resnet):
    resnet.zero_grad()
    sum(run_resnet(resnet, image)[7] for image in IMAGES).backward()
    images, weights = pad_with_nan(ops, IMAGES, "right"), vision.load_weights(ops.name)
    gradients = ops.grad(lambda w: vision.compute_logits(w, images)[:, 7].sum())(weights)
    for name, parameter in resnet.named_parameters():
        expected = parameter.grad.numpy()
        tolerance = 1e-3 * np.abs(expected).max()
        np.testing.assert_allclose(
            ops.to_numpy(gradients[name]), expected, 0, tolerance, err_msg=name
        )


def test_the_speech_command_prints_transcripts(speech, run_wav2vec2, tmp_path, capsys):
    from transformers import Wav2Vec2CTCTokenizer

    tokenizer, expected = Wav2Vec2CTCTokenizer.from_pretrained(speech.MODEL), {}
    for index, clip in enumerate(CLIPS):
        path, samples = str(tmp_path / f"{index}.wav"), (clip * 2**15).astype("int16")
        with wave.open(path, "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes(samples.tobytes())
        expected[path] = tokenizer.decode(run_wav2vec2(samples / 2**15).argmax(-1))
    speech.main(list(expected))
    assert any(expected.values())
    assert capsys.readouterr().out.splitlines() == [f"{k}: {v}" for k, v in expected.items()]


def test_the_image_command_prints_classes(vision, resnet, tmp_path, capsys):
    from PIL import Image

    expected = {}
    for index, image in enumerate(IMAGES[:2]):
        path, pixels = str(tmp_path / f"{index}.png"), (np.tanh(image) * 127 + 128).astype("uint8")
        Image.fromarray(pixels.transpose(1, 2, 0)).save(path)
        normalized = (pixels.T / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        logits = run_resnet(resnet, normalized.T.astype("float32"))
        expected[path] = resnet.config.id2label[int(logits.argmax())]
    vision.main(list(expected))
    assert capsys.readouterr().out.splitlines() == [f"{k}: {v}" for k, v in expected.items()]
