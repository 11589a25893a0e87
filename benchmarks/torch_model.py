"""The motion network and head, their losses and optimiser in PyTorch, for torch_twin.py."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as f

from htsnet_jax.config import CELL, Config

BRANCHES = ("similarity", "temporal")


def motion_features(pixels: Tensor, scales: tuple[int, ...], own_pooling: bool) -> Tensor:
    """With PyTorch's own pooling, or with sums of slices as in JAX."""

    def pool(x: Tensor, by: int) -> Tensor:
        if own_pooling or by == 1:
            return f.avg_pool2d(x, by) if by > 1 else x
        rows = sum(x[..., i::by, :] for i in range(by))
        return sum(rows[..., i::by] for i in range(by)) / by**2

    def blur(x: Tensor, pad: int) -> Tensor:
        x = f.pad(x, (pad,) * 4, "replicate")
        if own_pooling:
            return f.avg_pool2d(x, 3, 1)
        rows = x[..., 2:, :] + x[..., 1:-1, :] + x[..., :-2, :]
        return (rows[..., 2:] + rows[..., 1:-1] + rows[..., :-2]) / 9

    maps = [pool(pixels[:, pixels.shape[1] // 2, None], CELL) / 64 - 2]
    for scale in scales:
        x = blur(pool(pixels, scale), 2)
        both, dt = x[:, 1:] + x[:, :-1], (x[:, 1:] - x[:, :-1])[..., 1:-1, 1:-1]
        dy = (both[..., 2:, 1:-1] - both[..., :-2, 1:-1]) / (4 * scale)
        dx = (both[..., 1:-1, 2:] - both[..., 1:-1, :-2]) / (4 * scale)
        products = dy * dy, dx * dx, dy * dx, dy * dt, dx * dt, dt * dt
        yy, xx, yx, yt, xt, tt = (blur(pool(p, CELL // scale), 1) for p in products)
        yy, xx = yy + 5, xx + 5
        determinant = yy * xx - yx * yx
        down, right = (yx * xt - xx * yt) / determinant, (yx * yt - yy * xt) / determinant
        residual = ((tt + down * yt + right * xt).clamp(min=0) / (yy + xx) + 1e-6).sqrt()
        speed, texture = (down**2 + right**2 + 1e-6).sqrt(), ((yy + xx) / 5).log()
        maps += [down, right, speed, 2 * residual, texture.mean(1, keepdim=True) / 3]
    return torch.cat(maps, dim=1)


class Encoder(nn.Module):
    def __init__(self, config: Config, own_pooling: bool) -> None:
        super().__init__()
        settings, width = config.encoder, config.encoder.width
        self.scales, self.own_pooling = config.flow.scales, own_pooling
        inputs = 1 + len(self.scales) * (4 * (config.footage.frames - 1) + 1)
        stem = nn.Conv2d(inputs, width, 1, bias=False)
        blocks = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(settings.blocks))
        self.convs = nn.ModuleList([stem, *blocks])
        self.norms = nn.ModuleList(nn.BatchNorm2d(width, momentum=0.05) for _ in self.convs)
        self.places = nn.Parameter(torch.zeros(settings.places))
        sizes = (width + settings.places[2] + 2, 2 * width, width, 1)
        self.linears = nn.ModuleList(map(nn.Linear, sizes, sizes[1:]))
        self.top_cells = settings.top_cells

    def forward(self, segments: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, ...]:
        x = motion_features(segments.float(), self.scales, self.own_pooling)
        x = x.contiguous(memory_format=torch.channels_last)
        for i, (conv, norm) in enumerate(zip(self.convs, self.norms, strict=True)):
            y = f.relu(norm(conv(x)))
            x = x + y if i else y

        def blend(position: Tensor, knots: int) -> Tensor:
            grid = torch.arange(knots, device=position.device)
            return f.relu(1 - (position[..., None] * (knots - 1) - grid).abs())

        by_row, by_column = blend(rows, len(self.places)), blend(columns, self.places.shape[1])
        learned = torch.einsum("nia,abc,njb->nijc", by_row, self.places, by_column)
        grid = torch.stack(torch.broadcast_tensors(rows[:, :, None], columns[:, None]), dim=-1)
        position = torch.cat([learned, 4 * grid - 2], dim=-1).expand(len(x), -1, -1, -1)
        x = torch.cat([x.permute(0, 2, 3, 1), position], dim=-1)
        features = f.relu(self.linears[1](f.relu(self.linears[0](x))))
        heat = self.linears[2](features)[..., 0]
        top, where = heat.flatten(1).topk(self.top_cells)
        chosen = features.flatten(1, 2).take_along_dim(where[..., None], dim=1)
        return heat, top.mean(1), chosen.mean(1)


class Head(nn.Module):
    """With dense adjacencies, which is the fast way at these sizes."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        (embedding,), hidden = config.graph.embedding, config.graph.hidden
        self.reach, self.decay, self.squash = (
            config.graph.reach,
            config.graph.decay,
            config.graph.squash,
        )
        self.embed = nn.Linear(config.encoder.width, embedding)
        self.first = nn.ModuleList(nn.Linear(embedding, hidden, bias=False) for _ in BRANCHES)
        self.second = nn.ModuleList(nn.Linear(hidden, 1, bias=False) for _ in BRANCHES)
        names = ("centre", "sharpness", *(f"{branch}_gain" for branch in BRANCHES))
        self.scalars = nn.ParameterDict({name: nn.Parameter(torch.zeros(())) for name in names})

    def forward(self, logit: Tensor, feature: Tensor) -> Tensor:
        time = torch.arange(logit.shape[1], device=logit.device)
        distance = (time[:, None] - time).abs()
        unit = feature * (feature.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
        products = 5 * self.scalars["sharpness"].exp() * unit @ unit.mT
        products = products.masked_fill(distance > self.reach, -1e30)
        alike = (products - products.amax(-1, keepdim=True)).exp()
        alike = alike * (-((logit[..., None] - logit[:, None]) / 2.5).square() / 2).exp()
        near = (-self.decay * distance).exp() * (distance <= self.reach)
        x = (logit - self.scalars["centre"]) / self.squash
        evidence = torch.stack([x * (1 + x**2).rsqrt(), torch.ones_like(x)], dim=-1)
        nodes, outputs = f.relu(self.embed(unit)), []
        for i, adjacency in enumerate((alike, near)):
            looped = adjacency + (distance == 0)
            scale = looped.sum(-1).rsqrt()
            a = scale[..., None] * looped * scale[..., None, :]
            correction = (a @ self.second[i](f.relu(a @ self.first[i](nodes))))[..., 0]
            total, weight = (a @ (a @ evidence)).unbind(-1)
            spread = total / weight
            spread = spread + 0.25 * correction.tanh() * (1 - spread**2)
            outputs.append(5 * self.scalars[f"{BRANCHES[i]}_gain"].exp() * spread)
        return (outputs[0] + outputs[1]) / 2


class Twin(nn.Module):
    def __init__(self, config: Config, variables: Any, own_pooling: bool) -> None:
        super().__init__()
        self.encoder, self.head = Encoder(config, own_pooling), Head(config)
        self.load_state_dict(state_dict(variables), strict=False)
        self.encoder.convs.to(memory_format=torch.channels_last)

    def encode(self, segments: Tensor) -> tuple[Tensor, ...]:
        """Whole frames share one position embedding."""
        rows, columns = (
            (torch.arange(side // CELL, device=segments.device)[None] + 0.5) * CELL / side
            for side in segments.shape[2:]
        )
        return self.encoder(segments, rows, columns)[1:]

    def score(self, logit: Tensor, feature: Tensor) -> Tensor:
        return self.head(logit[None], feature[None])[0].sigmoid()

    def loss(
        self,
        pixels: Tensor,
        positive: Tensor,
        negative: Tensor,
        rows: Tensor,
        columns: Tensor,
        *draws: Tensor,
    ) -> Tensor:
        heat, logit, feature = self.encoder(pixels, rows, columns)
        heat, positive, negative = heat.flatten(1), positive.flatten(1), negative.flatten(1)
        missed = (f.softplus(-heat) * positive).sum(1) / positive.sum(1).clamp(min=1)
        false = (f.softplus(heat) * negative).mean(1)
        peaks = f.softplus(heat.masked_fill(~negative, -30).logsumexp(1))
        peaks = peaks + f.softplus(-heat.masked_fill(~positive, -30).logsumexp(1)) * positive.any(1)
        top, label = make_sequences(logit.detach(), positive.any(1), *draws)
        logits = self.head(logit.detach()[top], feature.detach()[top])
        graph = f.binary_cross_entropy_with_logits(logits, label.float())
        return (missed + 8 * false + peaks).mean() / 2 + graph

    def optimiser(self, config: Config, rate: float) -> torch.optim.Optimizer:
        decayed = {"params": [p for p in self.parameters() if p.ndim > 1]}
        others = {"params": [p for p in self.parameters() if p.ndim <= 1], "weight_decay": 0}
        decay = config.training.weight_decay
        options = {"fused": True, "capturable": self.encoder.places.is_cuda}
        return torch.optim.AdamW([decayed, others], rate, weight_decay=decay, **options)


def make_sequences(logit: Tensor, anomalous: Tensor, *draws: Tensor) -> tuple[Tensor, Tensor]:
    """The synthetic sequences, from the same random numbers as JAX's."""
    change, pick, hide, length, middle = draws
    count = pick.shape[1]
    time = torch.arange(count, device=pick.device)
    pick = pick.gather(1, torch.where(change < 0.4, time[:, None], 0).cummax(1).values)
    order, positives = anomalous.int().argsort(stable=True), anomalous.sum()
    normal = order[(pick[..., 1:] * (len(order) - positives)).long()]
    anomaly = order[len(order) - 1 - (pick[..., :1] * positives).long()]
    label = (time - middle * count).abs() < (2 + 14 * length) / 2
    visible = (label & (hide > 0.05))[..., None]
    shown = torch.cat([torch.where(visible, anomaly, normal[..., :1]), normal], dim=-1)
    return shown.gather(-1, logit[shown].argmax(-1, keepdim=True))[..., 0], label


def state_dict(variables: Any) -> dict[str, Tensor]:
    encoder, head = variables["params"]["encoder"], variables["params"]["head"]
    stem = encoder["Dense_0"]["kernel"].T
    found = {
        "encoder.convs.0.weight": stem[..., None, None],
        "encoder.places": encoder["places"],
        "head.embed.weight": head["Dense_0"]["kernel"].T,
        "head.embed.bias": head["Dense_0"]["bias"],
    }
    for i in range(len(variables["batch_stats"])):
        norm = encoder[f"BatchNorm_{i}"] | variables["batch_stats"][f"BatchNorm_{i}"]
        names = {"weight": "scale", "bias": "bias", "running_mean": "mean", "running_var": "var"}
        found |= {f"encoder.norms.{i}.{theirs}": norm[ours] for theirs, ours in names.items()}
        if i:
            found[f"encoder.convs.{i}.weight"] = encoder[f"Conv_{i - 1}"]["kernel"].transpose(
                3, 2, 0, 1
            )
    for i in range(3):
        found[f"encoder.linears.{i}.weight"] = encoder[f"Dense_{i + 1}"]["kernel"].T
        found[f"encoder.linears.{i}.bias"] = encoder[f"Dense_{i + 1}"]["bias"]
    for i, branch in enumerate(BRANCHES):
        found[f"head.first.{i}.weight"] = head[f"{branch}_1"]["kernel"].T
        found[f"head.second.{i}.weight"] = head[f"{branch}_2"]["kernel"].T
    found |= {f"head.scalars.{k}": v for k, v in head.items() if not isinstance(v, dict)}
    return {name: torch.tensor(np.array(value)) for name, value in found.items()}
