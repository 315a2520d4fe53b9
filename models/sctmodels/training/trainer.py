"""One step of training, on all planes."""

from typing import Any

import torch
from torch import Tensor, nn

from sctmodels import losses
from sctmodels.design import NETWORK_OF
from sctmodels.devices import has_bfloat16
from sctmodels.training.muon import Muon
from sctmodels.training.patches import Pool
from sctmodels.training.recipe import Recipe

_WARM_UP_STEPS = 200


class Trainer:
    def __init__(self, recipe: Recipe, pool: Pool, device: torch.device) -> None:
        self._recipe, self._pool, self._device = recipe, pool, device
        self.networks = recipe.design.networks().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        hidden: list[Tensor] = []
        others: list[Tensor] = []
        for name, weight in self.networks.named_parameters():
            (hidden if weight.ndim == 4 and "stem" not in name and "head" not in name else others).append(weight)
        self._optimisers = Muon(hidden, recipe.weight_decay), torch.optim.Adam(others, betas=(0.9, 0.99), fused=True)

    def _loss(self, plane: str) -> Tensor:
        recipe, design = self._recipe, self._recipe.design
        height = recipe.patch_pixels if plane == "axial" else recipe.patch_slices
        size = (2 * design.neighbours + 1, height, recipe.patch_pixels)
        batch = self._pool.draw(plane, max(recipe.batch * recipe.patch_pixels // height, 1), size)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=has_bfloat16(self._device)):
            hu = design.apply(self.networks[NETWORK_OF[plane]], batch.slices_hu, batch.conditions, torch.float32)
        # Above the clip, any answer that is above it too is right.
        high = design.clip_hu[1]
        hu = torch.where(batch.target_hu >= high, hu.clamp(max=high), hu)
        error = (hu - batch.target_hu.clamp(max=high)) * batch.mask / design.hu_per_unit
        return losses.l1(error, batch.mask) + recipe.shading_loss * losses.shading(error, batch.mask)

    def step(self, number: int) -> None:
        """The rate warms up, then falls in a straight line to zero."""
        steps = self._recipe.steps
        warmth = min((number + 1) / min(_WARM_UP_STEPS, steps / 10), 1)
        self.networks.zero_grad()
        for plane in self._recipe.design.planes:
            self._loss(plane).backward()
        nn.utils.clip_grad_norm_(self.networks.parameters(), 1.0)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = self._recipe.learning_rate * warmth * (1 - number / steps)
            optimiser.step()

    def state(self) -> dict[str, Any]:
        return {"networks": self.networks.state_dict(), "optimisers": [o.state_dict() for o in self._optimisers]}

    def restore(self, state: dict[str, Any]) -> None:
        self.networks.load_state_dict(state["networks"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)
