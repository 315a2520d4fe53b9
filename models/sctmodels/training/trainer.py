"""One step of training, on all planes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sctmodels import losses
from sctmodels.design import NETWORK_OF
from sctmodels.devices import inference_precision
from sctmodels.training.muon import Muon
from sctmodels.training.patches import Batch, Pool
from sctmodels.training.recipe import Recipe

_WARM_UP_STEPS = 200


class Trainer:
    def __init__(self, recipe: Recipe, pool: Pool, device: torch.device) -> None:
        self._recipe, self._pool, self._device = recipe, pool, device
        self.networks = recipe.design.networks().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._rate = torch.zeros((), device=device)
        hidden = {
            p
            for name, p in self.networks.named_parameters()
            if p.ndim == 4 and "stem" not in name and "head" not in name
        }
        cuda = device.type == "cuda"
        self._optimisers = (
            Muon([p for p in self.networks.parameters() if p in hidden], self._rate, recipe.weight_decay),
            torch.optim.Adam(
                [p for p in self.networks.parameters() if p not in hidden],
                self._rate,
                (0.9, 0.99),
                fused=True,
                capturable=cuda,
            ),
        )
        self._loss: Callable[[nn.Module, Batch], Tensor] = (
            torch.compile(self._error, dynamic=False) if cuda else self._error
        )
        self._graph: torch.cuda.CUDAGraph | None = None
        self._mixed = inference_precision(device) != torch.float32
        self._steps_taken = 0
        self.last_loss = torch.zeros((), device=device)

    def _error(self, network: nn.Module, batch: Batch) -> Tensor:
        design = self._recipe.design
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._mixed, cache_enabled=False):
            hu = design.apply(network, batch.slices_hu, batch.conditions, torch.float32)
        # Above the clip, any answer that is above it too is right.
        high = design.clip_hu[1]
        hu = torch.where(batch.target_hu >= high, hu.clamp(max=high), hu)
        error = (hu - batch.target_hu.clamp(max=high)) * batch.mask / design.hu_per_unit
        return losses.l1(error, batch.mask) + self._recipe.shading_loss * losses.shading(error, batch.mask)

    def _update(self) -> None:
        recipe = self._recipe
        self.networks.zero_grad()
        self.last_loss.zero_()
        for plane in recipe.design.planes:
            network = self.networks[NETWORK_OF[plane]]
            height = recipe.patch_pixels if plane == "axial" else recipe.patch_slices
            size = (2 * recipe.design.neighbours + 1, height, recipe.patch_pixels)
            loss = self._loss(network, self._pool.draw(plane, recipe.batch * recipe.patch_pixels // height, size))
            loss.backward()
            self.last_loss += loss.detach() / len(recipe.design.planes)
        nn.utils.clip_grad_norm_(self.networks.parameters(), 1.0)
        for optimiser in self._optimisers:
            optimiser.step()

    def step(self, number: int) -> None:
        """The rate warms up, then falls in a straight line to zero."""
        steps = self._recipe.steps
        warmth = min((number + 1) / min(_WARM_UP_STEPS, steps / 10), 1)
        self._rate.fill_(self._recipe.learning_rate * warmth * (1 - number / steps))
        self._steps_taken += 1
        # A narrow network leaves a GPU waiting for Python, so after a few steps the whole step is replayed as a graph.
        if self._device.type == "cuda" and self._steps_taken == 4:
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph):
                self._update()
        if self._graph:
            self._graph.replay()
        else:
            self._update()

    def state(self) -> dict[str, Any]:
        return {"networks": self.networks.state_dict(), "optimisers": [o.state_dict() for o in self._optimisers]}

    def restore(self, state: dict[str, Any]) -> None:
        self.networks.load_state_dict(state["networks"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
            for group in optimiser.param_groups:
                group["lr"] = self._rate
