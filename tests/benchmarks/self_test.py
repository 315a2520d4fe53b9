"""How far the self-test's result moves with the precision and the processor, and with faults that it must find.

self_test.py record FILE     with float32
self_test.py compare FILE    again under ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2, or on a GPU
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import torch

from sctmodels.bundle import STARTER, read_bundle
from sctmodels.devices import choose_device
from sctmodels.inference import ready_to_run
from sctnode.commissioning.self_test import drift_of, record_self_test
from sctnode.tuning import tune_torch


def starter(precision, weight_noise=0.0):
    card, networks = read_bundle(STARTER)
    torch.manual_seed(0)
    for weights in networks.parameters():
        weights.data *= 1 + weight_noise * torch.randn_like(weights)
    return ready_to_run(card, networks, choose_device("auto"), precision)


def variants():
    for precision in (torch.float32, torch.bfloat16, torch.float16):
        yield str(precision), starter(precision)
    yield "weights off by 5%", starter(torch.float32, 0.05)
    model = starter(torch.float32)
    design = replace(model.card.design, planes=model.card.design.planes[:2])
    yield "a plane left out", replace(model, card=replace(model.card, design=design))


if __name__ == "__main__":
    tune_torch()
    file = Path(sys.argv[2])
    if sys.argv[1] == "record":
        file.write_bytes(record_self_test([starter(torch.float32)]))
    for name, model in variants():
        started = time.process_time()
        print(f"{name}: {drift_of(model, file.read_bytes())}; {time.process_time() - started:.1f} CPU s")
