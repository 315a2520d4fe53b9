"""The Muon optimiser for convolutions: momentum whose update is made orthogonal before it is applied."""

from collections.abc import Iterable

import torch
from torch import Tensor

from sctmodels.devices import has_bfloat16


def _orthogonal(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps bring all singular values near 1."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if has_bfloat16(x.device) else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


class Muon(torch.optim.Optimizer):
    """Unlike torch's own, it takes 4D weights, and steps all of one shape at once. The rate is on Adam's scale."""

    def __init__(self, weights: Iterable[Tensor], weight_decay: float) -> None:
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in weights:
            by_shape.setdefault(weight.shape, []).append(weight)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": 0.0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = group["params"]
            gradients = torch.stack([weight.grad for weight in weights]).flatten(2)
            momentum = self.state[weights[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 0.05)
            direction = _orthogonal(gradients.lerp_(momentum, 0.95)) * (0.2 * max(gradients.shape[1:]) ** 0.5)
            values = torch.stack(weights)
            values -= group["lr"] * (direction.view(values.shape) + group["weight_decay"] * values)
            torch._foreach_copy_(weights, values.unbind())
