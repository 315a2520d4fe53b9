"""Time three-plane inference beside eager float32 torch, with the same weights and crop.

    python tests/benchmarks/inference.py [--device cuda] [--large] [--float32]

`--large` adds the paper's ResUNet of 21 M parameters, untrained, which takes minutes on a CPU. `--float32` runs ours
as on a CPU without bfloat16; ONEDNN_MAX_CPU_ISA=AVX2 and ATEN_CPU_CAPABILITY=avx2 then take AVX-512 from both.
"""

import argparse
import copy
import statistics
import time

from sctnode.tuning import tune_torch


def eager(card, networks, device):
    import torch

    from sctmodels.inference import Model

    class Eager(Model):
        def _run(self, batches):
            """One after the other, each on all of torch's threads."""
            for batch in batches:
                batch()

    networks = copy.deepcopy(networks).eval().to(device)
    for network in networks.values():
        network.register_forward_pre_hook(lambda _, inputs: (inputs[0].contiguous(),))
        network.head.in_tiles = network.head.forward
    return Eager(card, networks, device, torch.float32)


def compare(card, networks, calibrated, precision=None, rounds=3):
    """The two take turns, so that a busy machine slows both."""
    from sctmodels.inference import ready_to_run

    device = calibrated.hu.device
    models = eager(card, networks, device), ready_to_run(card, networks, device, precision)
    seconds, answers = ([], []), [None, None]
    for _ in range(rounds + 1):
        for index, model in enumerate(models):
            started = time.perf_counter()
            answers[index] = model.predict(calibrated.hu, calibrated.region, calibrated.conditions).hu.cpu()
            seconds[index].append(time.perf_counter() - started)
    theirs, ours = (statistics.median(times[1:]) for times in seconds)
    apart_hu = float((answers[0] - answers[1])[calibrated.region.cpu()].abs().mean())
    print(
        f"{card.name} on {device}: eager float32 {theirs:.3f} s, ours in {models[1].precision} {ours:.3f} s "
        f"(first {seconds[1][0]:.2f} s): {theirs / ours:.1f} times as fast, {apart_hu:.2f} HU apart on average"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--large", action="store_true")
    parser.add_argument("--float32", action="store_true")
    options = parser.parse_args()
    tune_torch()
    import torch

    from sctmodels.bundle import STARTER, Card, read_bundle
    from sctmodels.devices import choose_device
    from sctmodels.training.recipe import load_recipe
    from sctnode.conversion.calibration import calibrate_cbct
    from sctnode.conversion.field_of_view import aligned_inputs
    from sctnode.demo.phantom import phantom_fraction
    from sctnode.imaging.volume import Volume

    card, networks = read_bundle(STARTER)
    day = phantom_fraction(seed=1)
    cbct = Volume(day.cbct.hu, day.cbct.grid.moved(day.cbct_to_planning))
    calibrated = calibrate_cbct(aligned_inputs(cbct, day.planning, card.preprocessing, choose_device(options.device)))
    compare(card, networks, calibrated, torch.float32 if options.float32 else None)
    if options.large:
        design = load_recipe("resunet").design
        large = Card("resunet", design, card.preprocessing), design.networks(), calibrated
        compare(*large)
        if calibrated.hu.is_cuda:
            print("Without TF32, which torch uses for float32 convolutions by default:")
            torch.backends.cudnn.allow_tf32 = False
            compare(*large)


if __name__ == "__main__":
    main()
