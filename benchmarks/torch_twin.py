"""Times the motion network and head against a PyTorch twin, in float32. It needs torch.

python benchmarks/torch_twin.py [CONFIG]

It first proves that both give the same scores, loss and updated weights. Training is timed from
ready crops to updated weights, so making the anomalies is left out on both sides. The last line is
JSON: our rate over that of the faster PyTorch mode, and over each mode.
"""

import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
from torch_model import Twin, state_dict

from htsnet_jax import load_config
from htsnet_jax.throughput import workloads
from htsnet_jax.throughput.timing import measure_rate
from htsnet_jax.training.data.feed import Batch
from htsnet_jax.training.schedule import StepKeys, split_into
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.synthetic.phase import crop_sampler, make_crops
from htsnet_jax.training.synthetic.sequences import SequenceDraws

ROUNDS, WARM_STEPS = 7, 20
DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"


def to_torch(array: Any) -> torch.Tensor:
    return torch.tensor(np.array(array), device=DEVICE)


def race(what: str, work: float, calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """Times the calls in turn, so that a slow spell of the machine affects all alike."""
    rates: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            rates[name].append(measure_rate(call, work, 1).median)
    for name, found in rates.items():
        print(
            f"{what}, {name}: {statistics.median(found):,.0f} segments/s",
            f"({min(found):,.0f}-{max(found):,.0f})",
        )
    ours, *theirs = (statistics.median(found) for found in rates.values())
    return {
        f"{what}_ratio": ours / max(theirs),
        f"{what}_ratio_eager": ours / theirs[0],
        f"{what}_ratio_compiled": ours / theirs[1],
    }


class Done:
    """What a PyTorch call gives the timer to wait on."""

    def block_until_ready(self) -> None:
        if DEVICE == "cuda":
            torch.cuda.synchronize()


def main(name: str | None = None) -> None:
    config = load_config(name, {"encoder.precision": "float32", "appearance.enabled": False})
    with tempfile.TemporaryDirectory() as scratch:
        data = workloads.generate_footage(config, Path(scratch))
        buffer, segments = data.buffer.load(), workloads.scoring_batch(data)
        devices = Devices.all(jax.devices()[:1])
        phase, state = workloads.synthetic_phase(config, data, devices)
        with phase.start(state) as advance:
            for done in range(WARM_STEPS):  # So that no weight is still at zero.
                state, *_ = advance(state, done, 1)

    key, variables = phase.schedule.key(state.step), jax.device_get(state.variables)
    sampler, schedule = crop_sampler(phase.setup), devices.replicate(phase.schedule)

    @jax.jit
    def ready_crops(buffer: jax.Array) -> Any:
        plan = sampler.choose(key, state.step, sampler.index)
        return make_crops(phase.setup, key, Batch(plan, sampler.gather(plan, buffer)))

    made, draws = ready_crops(buffer), SequenceDraws.of(split_into(StepKeys, key).sequences)
    batch = [to_torch(x) for x in (*made[0], *made[1], *draws)]
    learn, score = devices.jit(phase.learn), jax.jit(phase.setup.detector.score)
    ours, theirs, weights = jax.device_put(segments), to_torch(segments), jax.device_put(variables)

    def twin() -> Twin:
        return Twin(config, variables).to(DEVICE)

    def torch_step(loss: Callable[..., torch.Tensor], optimiser: Any) -> Done:
        optimiser.zero_grad()
        loss(*batch).backward()
        optimiser.step()
        return Done()

    def torch_score(function: Callable[..., torch.Tensor]) -> Done:
        with torch.no_grad():
            function(theirs)
        return Done()

    def jax_step() -> Any:
        nonlocal state
        state, losses = learn(state, schedule, *made)
        return losses

    # Both round float32 products on a GPU unless told not to.
    with (
        jax.default_matmul_precision("highest"),
        torch.backends.cudnn.flags(True, allow_tf32=False),
    ):
        model = twin()
        np.testing.assert_allclose(
            score(weights, ours), model.eval().score(theirs).detach().cpu(), atol=1e-4
        )
        state = state._replace(optimiser=jax.tree.map(lambda x: x * 0, state.optimiser))
        expected = model.train().loss(*batch).item()
        np.testing.assert_allclose(sum(jax_step().values()), expected, rtol=1e-4)
        rate = float(phase.schedule.rate(0))
        torch_step(model.loss, model.optimiser(config, rate))
        after = state_dict(jax.device_get(state.variables))
        moved = torch.cat(
            [(p.detach().cpu() - after[k]).ravel() for k, p in model.named_parameters()]
        )
        # Adam's first step is the gradient's sign, which rounding flips where it is nearly zero.
        assert (moved.abs() < rate / 20).float().mean() > 0.99, "the updates differ"
    print("Scores, loss and updated weights agree.")

    torch.set_float32_matmul_precision("high" if DEVICE == "cuda" else "highest")
    training, scoring = {"jax": jax_step}, {"jax": lambda: score(weights, ours)}
    for mode, prepare in (("eager", lambda function: function), ("compiled", torch.compile)):
        model = twin().train()
        training[mode] = partial(torch_step, prepare(model.loss), model.optimiser(config, rate))
        scoring[mode] = partial(torch_score, prepare(twin().eval().score))
    ratios = race("train", config.training.batch, training) | race("score", len(segments), scoring)
    print(
        json.dumps({"jax": jax.__version__, "torch": torch.__version__, "device": DEVICE} | ratios)
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
