import subprocess
from dataclasses import replace

import numpy as np
import pytest

from rt import peak, shifted, tank_slices, write
from sctnode.demo.example_plans import beam, rtplan
from sctnode.dicom.summarising import header_of
from sctnode.dose.rtdose import read_dose
from sctnode.dose.rtdose_writing import encode_dose
from sctnode.imaging.volume import Grid


@pytest.mark.parametrize(
    ("plans", "group", "summation"), [(1, None, "PLAN"), (2, None, "MULTI_PLAN"), (1, 1, "FRACTION_SESSION")]
)
def test_a_written_dose_is_valid_reads_back_and_says_that_it_is_an_estimate(tmp_path, plans, group, summation):
    image = tank_slices()[0]
    dose = peak(shifted(Grid.axial((9, 12, 15), (3, 2.5, 2)), (1, 2, 3)))
    headers = [replace(header_of(rtplan([beam()], image)), sop_instance_uid=f"1.2.{n + 1}") for n in range(plans)]
    (tmp_path / "dose.dcm").write_bytes(encode_dose(dose, write(image, tmp_path / "ct.dcm"), headers, "of it", group))
    read = read_dose(tmp_path / "dose.dcm", "dose")
    np.testing.assert_allclose(read.dose.values, dose.values, atol=1e-3)
    np.testing.assert_allclose(read.dose.grid.index_to_patient, dose.grid.index_to_patient)
    assert (read.summation, read.header.description) == (summation, "ESTIMATE of it")
    assert read.header.frame_uid == image.FrameOfReferenceUID and read.header.own_output
    said = subprocess.run(["dciodvfy", tmp_path / "dose.dcm"], capture_output=True, text=True, check=False).stderr
    assert "RTDose" in said and "Error" not in said, said
