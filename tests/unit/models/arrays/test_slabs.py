"""Work that is cut into pieces gives what it gives whole, on any number of cores."""

import threading

import pytest
import torch

from sctmodels.arrays.filters import resize
from sctmodels.arrays.slabs import averages, shrunk, voxelwise
from sctmodels.arrays.threads import side_by_side

CPU = torch.device("cpu")
SHAPE = (23, 200, 210)


@pytest.fixture(params=[1, 3])
def cores(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def test_slabs_give_what_the_whole_volume_gives(cores):
    fine, coarse, few = noise(*SHAPE), noise(2, 7, 30, 40), (9, 50, 41)
    whole = fine * resize(coarse, SHAPE)
    assert torch.allclose(voxelwise(lambda a, b: a * b[1], SHAPE, fine, coarse), whole[1], atol=1e-4)
    assert torch.allclose(averages(torch.mul, SHAPE, fine, coarse, to=few), resize(whole, few), atol=1e-4)
    assert torch.allclose(shrunk(fine > 0, few), resize((fine > 0).float(), few), atol=1e-5)


def test_pieces_run_at_once_with_a_core_each_and_leave_torch_as_it_was(cores):
    together = threading.Barrier(cores, timeout=60)
    assert side_by_side([lambda: (together.wait(), torch.get_num_threads())[1]] * cores, CPU) == [1] * cores
    with pytest.raises(ZeroDivisionError):
        side_by_side([lambda: 1, lambda: 1 / 0], CPU)
    found = []
    later = threading.Thread(target=lambda: found.append(torch.get_num_threads()))
    later.start()
    later.join()
    assert found == [cores] == [torch.get_num_threads()]
