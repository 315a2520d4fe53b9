"""A recipe's losses on one batch."""

import copy

import torch
from torch import Tensor, nn

from sctmodels import losses
from sctmodels.networks.discriminator import patch_discriminator
from sctmodels.training.patches import Batch
from sctmodels.training.plan import TrainingPlan


class Objective:
    def __init__(self, plan: TrainingPlan, device: torch.device, precision: torch.dtype) -> None:
        self._recipe, self._design = recipe, design = plan.recipe, plan.recipe.design
        self._device, self._precision = device, precision
        self._first = copy.deepcopy(plan.start).eval().to(device) if plan.start and recipe.trust_hu else None
        self._perceptual = plan.perceptual.to(device) if plan.perceptual else None
        names = sorted(set(map(design.network_of, design.planes))) if recipe.adversarial_loss else []
        self.discriminators = nn.ModuleDict({name: patch_discriminator(recipe.discriminator_width) for name in names})
        self.discriminators.to(device)

    def _mixed(self) -> torch.autocast:
        enabled = self._precision != torch.float32
        return torch.autocast(self._device.type, self._precision if enabled else None, enabled)

    def _answer_hu(self, network: nn.Module, batch: Batch) -> Tensor:
        with self._mixed():
            return self._design.apply(network, batch.slices_hu, batch.conditions, torch.float32)

    @torch.no_grad()
    def _target_hu(self, name: str, batch: Batch) -> Tensor:
        """Where a real CT is far from the first model's answer, it is misregistered or shows another day's gas.

        Learning from it there would thin bones and fill cavities, so the network is taught to stay as it was.
        """
        target_hu = batch.target_hu.clamp(*self._design.clip_hu)
        if self._first is None:
            return target_hu
        first_hu = self._answer_hu(self._first[name], batch).clamp(*self._design.clip_hu)
        return first_hu.where(batch.mask & ((first_hu - target_hu).abs() > self._recipe.trust_hu), target_hu)

    def _contest(self, judge: nn.Module, batch: Batch, hu: Tensor, target_hu: Tensor) -> tuple[Tensor, Tensor]:
        """The network's loss and the discriminator's. Each reaches only its own weights."""
        design = self._design
        given = design.scaled(batch.slices_hu[:, design.neighbours])

        def loss(shown_hu: Tensor, real: bool) -> Tensor:
            with self._mixed():
                verdicts = judge(torch.stack([given, (shown_hu - design.zero_hu) / design.hu_per_unit], 1))
            return losses.least_squares(verdicts, real)

        judge.requires_grad_(False)
        of_network = loss(hu, real=True)
        judge.requires_grad_(True)
        return of_network, (loss(target_hu, real=True) + loss(hu.detach(), real=False)) / 2

    def __call__(self, networks: nn.ModuleDict, plane: str, batch: Batch) -> tuple[Tensor, Tensor]:
        """The network's loss, and its discriminator's or zero."""
        recipe, name, (low, high) = self._recipe, self._design.network_of(plane), self._design.clip_hu
        hu, target_hu, mask = self._answer_hu(networks[name], batch), self._target_hu(name, batch), batch.mask
        # Above the clip, any answer that is above it too is right.
        error_hu = (torch.where(target_hu >= high, hu.clamp(max=high), hu) - target_hu) * mask
        error = error_hu / self._design.hu_per_unit
        loss = recipe.l1_loss * losses.l1(error, mask) + recipe.shading_loss * losses.shading(error, mask)
        truth = (target_hu - low) / (high - low)
        image = truth + error_hu / (high - low)
        if recipe.ssim_loss:
            loss = loss + recipe.ssim_loss * losses.ssim(image, truth, mask)
        if self._perceptual:
            with self._mixed():
                loss = loss + recipe.perceptual_loss * self._perceptual(image, truth, mask)
        if not recipe.adversarial_loss:
            return loss, torch.zeros_like(loss)
        of_network, of_discriminator = self._contest(self.discriminators[name], batch, target_hu + error_hu, target_hu)
        return loss + recipe.adversarial_loss * of_network, of_discriminator
