"""A DINOv2 model with small, seeded weights, and the transformers library's output for it.

python tests/model/dinov2.py    # needs torch and transformers; writes dinov2_tokens.npy again
"""

from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

WIDTH, BLOCKS, TAPS = 128, 3, (1, 2)
IMAGE = np.random.RandomState(1).randint(0, 256, (28, 42, 3)).astype(np.float32)
TOKENS = Path(__file__).with_name("dinov2_tokens.npy")


def seeded_tensors():
    """RandomState's stream is frozen, so these are the same with every NumPy."""
    rng, tensors = np.random.RandomState(0), {}

    def add(name, *shape, mean=0.0):
        deviation = np.prod(shape[1:]) ** -0.5 if len(shape) in (2, 4) else 0.1
        tensors[name] = rng.normal(mean, deviation, shape).astype(np.float32)

    def add_layer(name, *shape, mean=0.0):
        add(f"{name}.weight", *shape, mean=mean)
        add(f"{name}.bias", shape[0])

    add("embeddings.cls_token", 1, 1, WIDTH)
    add("embeddings.position_embeddings", 1, 1 + 5 * 5, WIDTH)
    add_layer("embeddings.patch_embeddings.projection", WIDTH, 3, 14, 14)
    for block in (f"encoder.layer.{number}" for number in range(BLOCKS)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            add_layer(f"{block}.attention.{name}", WIDTH, WIDTH)
        add_layer(f"{block}.mlp.fc1", 4 * WIDTH, WIDTH)
        add_layer(f"{block}.mlp.fc2", WIDTH, 4 * WIDTH)
        for number in (1, 2):
            add_layer(f"{block}.norm{number}", WIDTH, mean=1.0)
            add(f"{block}.layer_scale{number}.lambda1", WIDTH, mean=0.5)
    return tensors


def write_weights(folder):
    folder.mkdir(parents=True)
    save_file(seeded_tensors(), folder / "model.safetensors")
    return folder


def tokens_by_transformers(model, image, taps):
    import torch

    pixels = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    pixels = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None]
    with torch.no_grad():
        states = model.eval()(pixels, output_hidden_states=True).hidden_states
        tokens = [model.encoder.layer[tap].norm1(states[tap])[0, 1:] for tap in taps]
    return np.stack(tokens, axis=1).reshape(len(image) // 14, -1, len(taps), tokens[0].shape[1])


if __name__ == "__main__":
    import tempfile

    from transformers import Dinov2Config, Dinov2Model

    sizes = {"hidden_size": WIDTH, "num_hidden_layers": BLOCKS, "num_attention_heads": WIDTH // 64}
    with tempfile.TemporaryDirectory() as scratch:
        model = Dinov2Model.from_pretrained(
            write_weights(Path(scratch, "weights")),
            config=Dinov2Config(image_size=70, patch_size=14, **sizes),
        )
    np.save(TOKENS, tokens_by_transformers(model, IMAGE, TAPS))
