"""Many patients and fractions from one example, and a model that converts them in no time."""

import hashlib
import re

from sctnode.demo.examples import Patient

UID = re.compile(rb"2\.25\.\d{20,}")


class Fractions:
    """The example's files with other UIDs of the same length, which needs no parsing."""

    def __init__(self, example, folder):
        self._planning = [path.read_bytes() for path in example.planning]
        self._cbct = [path.read_bytes() for path in (*example.cbct, *filter(None, [example.reg]))]
        self._planning_uids = {uid for content in self._planning for uid in UID.findall(content)}
        self._folder, self.slices = folder, len(example.planning)

    def planning(self, patient):
        return self._written(self._planning, patient, "planning")

    def cbct(self, patient, fraction):
        """With its REG, if it has one."""
        return self._written(self._cbct, patient, fraction)

    def _written(self, contents, patient, fraction):
        def renamed(match):
            salt = f"{patient}" if match[0] in self._planning_uids else f"{patient}/{fraction}"
            digits = str(int.from_bytes(b"\1" + hashlib.sha256(match[0] + salt.encode()).digest()))
            return f"2.25.{digits}".encode()[: len(match[0])]

        folder, patient_id = self._folder / f"{patient}-{fraction}", Patient().patient_id.encode()
        folder.mkdir(parents=True)
        for number, content in enumerate(contents):
            relabelled = UID.sub(renamed, content).replace(patient_id, b"PHANTOM-%03d" % patient)
            (folder / f"{number:04}.dcm").write_bytes(relabelled)
        return sorted(folder.iterdir())


def tiny_bundle(folder):
    """Its weights are zero, so it leaves the calibrated CBCT as it is."""
    from sctmodels.bundle import Card, write_bundle
    from sctmodels.design import Design, Preprocessing

    design = Design(widths=(4, 4, 4, 4), planes=("axial",))
    networks = design.networks()
    for weights in networks.parameters():
        weights.data.zero_()
    write_bundle(folder, Card("tiny", design, Preprocessing(coarsest_mm=(10, 10, 10))), networks)
    return folder
