"""Times the motion network and head against a PyTorch twin, in float32. It needs torch.

python benchmarks/torch_twin.py [CONFIG]

It first proves that both give the same scores, loss and updated weights. It then tries the twin
eager and compiled, with each kind of pooling and several batch sizes, and races its fastest eager
and compiled forms. Training is timed from ready crops to updated weights. The last line is JSON.
"""

import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from itertools import islice, product
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch
import torch._inductor.config
from torch_model import Twin, state_dict

from htsnet_jax import load_config
from htsnet_jax.system import usable_cores
from htsnet_jax.throughput import workloads
from htsnet_jax.throughput.workloads import measure_rate
from htsnet_jax.training.sharding import Devices
from htsnet_jax.training.synthetic.sequences import SequenceDraws

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
ROUNDS, WARM_STEPS = 7, 20
CUDA = jax.default_backend() == "gpu"
DEVICE, BATCHES = ("cuda", (512,)) if CUDA else ("cpu", (1, 2, 4, 16))
MODES = "eager", "compiled"
POOLINGS = {"own pooling": True, "slices": False}

Call = Callable[[], Any]


def to_torch(array: Any) -> torch.Tensor:
    return torch.tensor(np.array(array), device=DEVICE)


class Done:
    """What a PyTorch call gives the timer to wait on."""

    def block_until_ready(self) -> None:
        if CUDA:
            torch.cuda.synchronize()


def timed(call: Call) -> Call:
    """On a GPU, the whole call is replayed as one CUDA graph."""
    if CUDA:
        torch.cuda.synchronize()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            for _ in range(3):
                call()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
            call()

    def run() -> Done:
        graph.replay() if CUDA else call()
        return Done()

    return run


def race(what: str, work: float, ours: Call, forms: dict[tuple[str, ...], Call]) -> dict[str, Any]:
    """Times the calls in turn, so that a slow spell of the machine affects all alike."""
    tried = {form: measure_rate(call, work, 3).high for form, call in forms.items()}
    for form, rate in tried.items():
        print(f"{what}, {', '.join(form)}: {rate:,.0f} segments/s", flush=True)
    best = {mode: max((f for f in forms if f[0] == mode), key=tried.__getitem__) for mode in MODES}
    calls = {"jax": ours} | {mode: forms[form] for mode, form in best.items()}
    rounds = [[measure_rate(c, work, 1).median for c in calls.values()] for _ in range(ROUNDS)]
    rates = dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    return rates | {"ratio": rates["jax"] / max(map(rates.__getitem__, MODES)), "forms": best}


def main(name: str | None = None) -> None:
    config = load_config(name, {"encoder.precision": "float32", "appearance.enabled": False})
    with tempfile.TemporaryDirectory() as scratch:
        data = workloads.generate_footage(config, Path(scratch))
        segments, devices = workloads.scoring_batch(data), Devices.all(jax.devices()[:1])
        plan = workloads.plan_for(config, data, devices)
        phase, state = plan.phases[0], plan.initial_state()
        state, feed = phase.begin(state)
        batches = list(islice(feed, WARM_STEPS))
    learn, score = jax.jit(phase.train_step, donate_argnums=0), jax.jit(state.detector.score)

    def jax_step() -> Any:
        nonlocal state
        state, losses = learn(state, batches[-1])
        return losses

    for made in batches:  # So that no weight is still at zero.
        state, _ = learn(state, made)
    key, variables = state.key, jax.device_get(state.variables)
    draws, rate = (
        SequenceDraws.of(jax.random.split(key, 3)[2]),
        float(phase.schedule.rate(0)),
    )
    batch = [to_torch(x) for x in (*made[0], *made[1], *draws)]
    ours, theirs, weights = jax.device_put(segments), to_torch(segments), jax.device_put(variables)

    def prepared(function: Callable[..., Any], mode: str) -> Callable[..., Any]:
        return torch.compile(function, dynamic=False) if mode == "compiled" else function

    def training(model: Twin, mode: str) -> Call:
        loss, optimiser = prepared(model.train().loss, mode), model.optimiser(config, rate)

        def step() -> torch.Tensor:
            optimiser.zero_grad()
            (value := loss(*batch)).backward()
            optimiser.step()
            return value.detach()

        return step

    def scoring(model: Twin, mode: str, size: int) -> Call:
        encode, head = (prepared(part, mode) for part in (model.eval().encode, model.score))

        @torch.inference_mode()
        def scores() -> torch.Tensor:
            return head(*map(torch.cat, zip(*map(encode, theirs.split(size)), strict=True)))

        return scores

    def twin(pooling: str) -> Twin:
        return Twin(config, variables, POOLINGS[pooling]).to(DEVICE)

    def allow_tf32(allowed: bool) -> None:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed

    # On a GPU, both sides score in full float32, and train in TensorFloat-32.
    allow_tf32(False)
    torch.backends.cudnn.benchmark, torch._dynamo.config.recompile_limit = True, 64
    state = state.replace(optimiser=jax.tree.map(lambda x: x * 0, state.optimiser))
    loss, after = sum(jax_step().values()), state_dict(jax.device_get(state.variables))
    for pooling in POOLINGS:
        found = scoring(twin(pooling), "eager", BATCHES[0])().cpu()
        np.testing.assert_allclose(score(weights, ours), found, atol=1e-4)
        model = twin(pooling)
        np.testing.assert_allclose(loss, training(model, "eager")().item(), 2e-3 if CUDA else 1e-4)
        moved = torch.cat(
            [(p.detach().cpu() - after[k]).ravel() for k, p in model.named_parameters()]
        )
        # Adam's first step is the gradient's sign, which rounding flips where it is nearly zero.
        same = (moved.abs() < rate / 20).float().mean()
        assert same > (0.95 if CUDA else 0.99), f"only {same:.3f} of the updates agree"
    print("Scores, loss and updated weights agree.", flush=True)

    result = {"jax": jax.__version__, "torch": torch.__version__, "device": DEVICE}
    result |= {"cores": usable_cores(), "torch_threads": torch.get_num_threads()}
    with torch._inductor.config.patch(freezing=True):
        forms = {
            (mode, pooling, f"batches of {size}"): timed(scoring(twin(pooling), mode, size))
            for mode, pooling, size in product(MODES, POOLINGS, BATCHES)
        }
        result["score"] = race("score", len(segments), lambda: score(weights, ours), forms)
    allow_tf32(True)
    forms = {(m, p): timed(training(twin(p), m)) for m, p in product(MODES, POOLINGS)}
    result["train"] = race("train", config.training.batch, jax_step, forms)
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
