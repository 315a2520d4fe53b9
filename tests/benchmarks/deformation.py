"""The deformable registration beside Elastix, on real CTs with a known deformation and a simulated CBCT.

    python tests/benchmarks/deformation.py [NAME...]

Both get the true rigid alignment. Elastix runs its default B-spline registration on the model's answer, with grids of
20 and 10 mm. It needs TEST_DATA and the `benchmark` extra.
"""

# ruff: noqa: E402
import sys
import time

from sctnode.tuning import tune_torch

tune_torch()

import itk
import numpy as np
import torch
from deformed_pairs import SCENARIOS, deformed_pair

from sctmodels.arrays.sampling import positions, sample
from sctmodels.inference import load_model
from sctnode.conversion.calibration import calibrate_cbct
from sctnode.conversion.deformation import registration_to
from sctnode.conversion.field_of_view import aligned_inputs
from sctnode.conversion.network import run_network
from sctnode.conversion.stitching import on_the_planning_grey_scale
from sctnode.imaging.resampling import index_to_index

CPU = torch.device("cpu")


def as_itk(array, grid):
    image = itk.image_from_array(np.ascontiguousarray(array))
    image.SetSpacing(grid.spacing_mm[::-1])
    image.SetOrigin(grid.index_to_patient[:3, 3].tolist())
    return image


def timed(work):
    """The result, and the seconds on the clock and of the CPU."""
    clock, cpu = time.perf_counter(), time.process_time()
    return work(), (time.perf_counter() - clock, time.process_time() - cpu)


def ours(cbct):
    """For each voxel of the inputs' grid, the index of its tissue in the planning CT; and the time."""
    deformation, seconds = timed(lambda: registration_to(cbct).refined)
    return deformation.origins(cbct.inputs.grid, cbct.inputs.planning.grid), seconds


def elastix(today_hu, cbct, spacing_mm):
    grid, planning = cbct.inputs.grid, cbct.inputs.planning
    fixed, moving = as_itk(today_hu.numpy(), grid), as_itk(planning.hu, planning.grid)
    mask, parameters = as_itk(cbct.region.numpy().view(np.uint8), grid), itk.ParameterObject.New()
    parameters.AddParameterMap(parameters.GetDefaultParameterMap("bspline", 4, spacing_mm))
    parameters.SetParameter("WriteResultImage", "false")
    method = itk.ElastixRegistrationMethod.New(fixed, moving, fixed_mask=mask, parameter_object=parameters)
    _, seconds = timed(method.UpdateLargestPossibleRegion)
    transform = method.ConvertToItkTransform(method.GetCombinationTransform())
    field = itk.transform_to_displacement_field_filter(transform, reference_image=fixed, use_reference_image=True)
    shift = torch.from_numpy(itk.array_from_image(field)).float().flip(-1) / torch.tensor(planning.grid.spacing_mm)
    return positions(grid.shape, CPU, index_to_index(grid, planning.grid)) + shift.movedim(-1, 0), seconds


def figures(pair, inputs, origins):
    todays = np.linalg.inv(inputs.grid.index_to_patient) @ np.c_[pair.todays_points, np.ones(len(pair.todays_points))].T
    found = sample(origins, torch.tensor(todays[[2, 1, 0]]).float()).flip(0).numpy()
    to_patient = inputs.planning.grid.index_to_patient[:3]
    errors_mm = np.linalg.norm((to_patient[:, :3] @ found + to_patient[:, 3:]).T - pair.planned_points, axis=1)
    home = positions(inputs.grid.shape, CPU, index_to_index(inputs.grid, inputs.planning.grid))
    line = f"points {errors_mm.mean():.2f} mm, 95% {np.percentile(errors_mm, 95):.1f} mm"
    for name, (planned, today) in pair.organs.items():
        carried, true = sample(planned.float(), origins) > 0.5, sample(today.float(), home) > 0.5
        line += f", {name} Dice {2 * (carried & true).sum() / (carried.sum() + true.sum()):.2f}"
    return line


def main():
    model = load_model(device="cpu")
    for name in sys.argv[1:] or SCENARIOS:
        pair = deformed_pair(name)
        inputs = aligned_inputs(pair.day.aligned_cbct, pair.day.planning, model.card.preprocessing, CPU)
        cbct = calibrate_cbct(inputs)
        today_hu = on_the_planning_grey_scale(cbct, run_network(cbct, model).hu)
        rigid = positions(inputs.grid.shape, CPU, index_to_index(inputs.grid, inputs.planning.grid))
        results = {"as planned": (rigid, (0, 0)), "sctnode": ours(cbct)}
        results |= {f"Elastix, {mm} mm": elastix(today_hu, cbct, float(mm)) for mm in (20, 10)}
        for method, (origins, (clock_s, cpu_s)) in results.items():
            print(f"{name}, {method}: {figures(pair, inputs, origins)}; {clock_s:.1f} s, CPU {cpu_s:.1f} s", flush=True)


if __name__ == "__main__":
    main()
