import shutil

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import save_file

import htsnet_jax
from htsnet_jax import load_config
from htsnet_jax.datasets.demo import write_scene
from htsnet_jax.datasets.download import find_backbone
from htsnet_jax.model.resnet import ResNet18, from_torch
from tests.helpers import tiny


def test_the_pretrained_resnet_equals_pytorch():
    torch = pytest.importorskip("torch", reason="the reference needs PyTorch")
    f = torch.nn.functional
    tensors = find_backbone(load_config("resnet18").encoder.backbone).tensors
    w = {name: torch.tensor(array) for name, array in tensors.items()}

    def unit(x, conv, norm, stride):
        kernel = w[f"{conv}.weight"]
        x = f.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        parts = ("running_mean", "running_var", "weight", "bias")
        return f.batch_norm(x, *(w[f"{norm}.{part}"] for part in parts))

    images = np.random.default_rng(0).integers(0, 256, (2, 97, 130, 3), np.uint8)
    x = (torch.tensor(images) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    x = f.max_pool2d(unit(x.permute(0, 3, 1, 2), "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{i}" for stage in (1, 2, 3, 4) for i in (0, 1)):
        down = f"{block}.downsample.0.weight" in w
        y = unit(x, f"{block}.conv1", f"{block}.bn1", 1 + down).relu()
        skip = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if down else x
        x = (unit(y, f"{block}.conv2", f"{block}.bn2", 1) + skip).relu()

    ours = jax.jit(ResNet18().apply)(from_torch(tensors), images)
    assert x.max() > 1
    np.testing.assert_allclose(ours, x.permute(0, 2, 3, 1), atol=1e-4)


@pytest.mark.usefixtures("unoptimised")
def test_a_run_on_a_backbone_from_a_folder_keeps_its_own_copy(tmp_path):
    rng, tensors = np.random.default_rng(0), {}
    shapes = jax.eval_shape(ResNet18().init, jax.random.key(0), jax.numpy.zeros((1, 32, 32, 3)))
    names = {"scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
    for (_, module, name), leaf in flatten_dict(shapes).items():
        if name == "kernel":
            tensors[f"{module}.weight"] = rng.standard_normal(leaf.shape[::-1], np.float32) / 30
        else:
            value = name in ("scale", "var")
            tensors[f"{module}.{names[name]}"] = np.full(leaf.shape, value, np.float32)
    (folder := tmp_path / "weights").mkdir()
    save_file(tensors, folder / "model.safetensors")
    write_scene(tmp_path / "data", 2, ["cart"], frames=40, labelled=["cart"])
    settings = {"encoder.backbone": folder.as_posix(), "footage.max_rows": 32, "weak.rounds": 1}
    run = tmp_path / "run"
    (video,) = htsnet_jax.train(tiny(settings | {"steps": 20}), tmp_path / "data", run).videos

    shutil.rmtree(folder)
    variables, score = htsnet_jax.load(run)
    segments = htsnet_jax.read_segments(run, tmp_path / "data/test/cart/cart1", fps=10)
    found = jax.jit(score)(variables, segments.values)
    np.testing.assert_allclose(found, video.scores[video.centres], atol=1e-4)
