"""Damaged and odd input, made from a seed. Each trial raises unless the product takes it or refuses it clearly."""

import copy
import logging
import os
import random
import re
import shutil
import sys
import warnings
from contextlib import closing, contextmanager, suppress
from importlib.resources import files
from io import BytesIO
from pathlib import Path

import numpy as np
from pydantic import BaseModel
from pydicom import dcmread, dcmwrite, uid
from pydicom.dataelem import RawDataElement

import scans as forms
from clinic import scans
from clinic.bench import Bench, config_for
from clinic.fractions import UID
from clinic.inline import catch_up
from clinic.linac import encoded
from sctnode.config import load_config
from sctnode.config.loading import ConfigError
from sctnode.conversion.inputs import check_completeness, check_identity, check_plan, planned_structures
from sctnode.demo.examples import structure_set
from sctnode.dicom.exports import open_export
from sctnode.dicom.reading import read_cbct, read_planning_ct
from sctnode.dicom.reg import read_transform
from sctnode.errors import Refused
from sctnode.store.intake import Intake

DICOM_VALUES = (
    *(b"", b"  ", b"\0\0", b"\\\\", b"0 ", b"-1", b"nan ", b"inf ", b"1e308 ", b"1e-320", b"1,5 ", b"abcd"),
    *(b"\xff\xfe", b"\x1b$B ", b"9" * 300, b"99999999", b"00010101", b"235960", b"%s%n", b"../x"),
    *(b"0\\0 ", b"0\\0\\0 ", b"0\\0\\0\\0\\0\\0 ", b"1e308\\1e308\\-1e308"),
    *(b"1e200\\" * 5 + b"10", b"1e200\\" * 15 + b"10", b"0\\" * 15 + b"0 "),
    b"1\\0\\0\\1e308\\0\\1\\0\\-1e308\\0\\0\\1\\1e308\\0\\0\\0\\1 ",
)
VRS = ("US", "FD", "SQ", "OB", "UN", "LO", "PN", "DS", "UT", "AT")
# By their places among a fraction's objects. None of them stands for the CBCT as one enhanced image.
TARGETS = ([0], [3], [4], [0, 1, 2], [3, 4, 5], [3, 4, 5], [6], [6], [6], [7], [8], [])
TOML_VALUES = (
    *('""', '" "', "0", "-1", "1.5", "nan", "inf", "1e400", "9" * 5000, "true", "2026-01-01", "[]", "[[]]", "{}"),
    *('[""]', "[1, 2, 3]", '"\\u0000"', '"a\\u0000b"', '"a\\nb"', '"é"', '"a..b"', f'"{"a" * 300}"', '"::"'),
    *('"~nobody-here/x"', '"{0}"', '"redis://"', '"postgresql://["', "[" * 2000 + "]" * 2000, '"\\ud800"'),
)


def fraction():
    planning, cbct = scans.planning_ct(3), scans.varian_cbct(3)
    structures = structure_set(planning)
    plan = scans.plan_for(structures, cbct)
    return {"planning": planning, "cbct": cbct, "others": [scans.reg(cbct, planning), structures, plan]}


class DicomTrials:
    """An object or a series of a fraction is changed, and all go through the node and a conversion's reading."""

    def __init__(self, database, folder):
        self._bench, self._folder, groups = Bench(database, config_for(folder / "data")), folder, fraction()
        self._objects = [*groups["planning"], *groups["cbct"], *groups["others"]]
        self._files = [encoded(each) for each in self._objects]
        self._enhanced = forms.as_enhanced(groups["cbct"])

    def run(self, seed):
        rng, contents = random.Random(seed), list(self._files)
        chosen, alike = rng.choice(TARGETS), rng.random()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pydicom")
            for index in chosen:
                contents[index] = _changed(self._objects[index], random.Random(alike))
            if not chosen:
                contents[3:6] = [_changed(self._enhanced, rng)]
            mark = b"%06d" % seed  # another patient, with other UIDs
            contents = [UID.sub(lambda found: found[0][:-6] + mark, each) for each in contents]
            contents = [each.replace(b"PHANTOM-001", b"FUZZ-" + mark) for each in contents]
            self._receive(contents)
            self._read(contents)

    def _receive(self, contents):
        bench = self._bench
        with closing(Intake(bench.database, bench.config, lambda: None, bench.config.sources[0])) as intake:
            for content in contents:
                with suppress(Refused):
                    intake.store([content])
            intake.release()
        errors = []
        with _noting_errors(errors):
            catch_up(bench, 10**6)
        if errors:
            raise errors[0]

    def _read(self, contents):
        shutil.rmtree(export := self._folder / "export", ignore_errors=True)
        export.mkdir()
        paths = [export / f"{number}.dcm" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        with suppress(Refused):
            found = open_export(paths[3:], paths[:3])
            for check in (check_identity, check_completeness, check_plan, planned_structures):
                check(found)
            for volume in (read_cbct(found.cbct), read_planning_ct(found.planning)):
                assert np.isfinite(volume.hu).all()
                assert np.abs(volume.grid.index_to_patient).max() < 1e6
            for each in found.companions:
                if (match := read_transform(each.header, found.cbct.scan, found.planning.scan)) is not None:
                    assert np.abs(match).max() < 1e6
                    assert abs(np.linalg.det(match) - 1) < 1e-6


def _changed(original, rng):
    syntax = rng.choice([uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
    if rng.random() < 0.3:
        content = bytearray(encoded(copy.deepcopy(original), syntax))
        for _ in range(rng.randint(1, 3)):
            at, size = rng.randrange(128, len(content)), rng.choice([1, 1, 2, 4, 40])
            content[at : at + size] = rng.choice([rng.randbytes(size), bytes(size), b"\xff" * size, b""])
        return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.2 else content)
    # Read back, each element is written as it stands, whatever it holds.
    dataset = dcmread(BytesIO(encoded(copy.deepcopy(original), syntax)))
    holder, tag, vr = rng.choice(list(_places(dataset)))
    value, how = rng.choice(DICOM_VALUES), rng.random()
    if how < 0.15:
        del holder[tag]
    elif how < 0.25 and vr == "SQ":
        holder[tag].value = list(holder[tag].value) * 2
    else:
        vr = rng.choice(VRS) if how < 0.4 else vr
        holder._dict[tag] = RawDataElement(tag, vr, len(value), value, 0, syntax.is_implicit_VR, True)
    with suppress(Exception):  # pydicom cannot write everything
        dcmwrite(file := BytesIO(), dataset)
        return file.getvalue()
    return encoded(copy.deepcopy(original), syntax)


def _places(dataset):
    for element in dataset:
        weight = 20 if element.VR == "DS" else 5 if element.VR in ("US", "SQ") else 1
        yield from [(dataset, element.tag, element.VR)] * weight
        for item in element.value if element.VR == "SQ" else ():
            yield from _places(item)


@contextmanager
def _noting_errors(errors):
    """The scheduler logs what breaks it, and goes on."""
    log, note = logging.getLogger("sctnode.logs"), lambda record: errors.append(sys.exception())
    log.addFilter(note)
    try:
        yield
    finally:
        log.removeFilter(note)


def configurations():
    """The template with every key in use, and each key given each odd value."""
    template = files("sctnode").joinpath("config/template.toml").read_text()
    lines = re.sub(r"(?m)^# (\[|\w+ = )", r"\1", template).splitlines()
    for number, line in enumerate(lines):
        if key := re.match(r"\w+ = ", line):
            for changed in (key[0] + value for value in TOML_VALUES):
                yield f"line {number + 1}: {changed:.50}", "\n".join([*lines[:number], changed, *lines[number + 1 :]])


def try_configuration(text, path):
    """Whether it is taken."""
    path.write_text(text, encoding="utf-8")
    path.with_name("api_token").write_text("secret")
    try:
        _require_usable(load_config(path))
    except ConfigError:
        return False
    return True


def _require_usable(value, key=""):
    """As far as the operating system and the database go."""
    if isinstance(value, BaseModel):
        for name, each in value:
            _require_usable(each, name)
    elif isinstance(value, tuple):
        for each in value:
            _require_usable(each, key)
    elif isinstance(value, Path):
        with suppress(OSError):
            os.lstat(value)
    elif isinstance(value, float):
        assert np.isfinite(value), key
    elif key == "name":
        assert value.isprintable(), key
    elif key == "host" and value:
        value.encode("idna")
