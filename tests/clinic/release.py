"""Has the last release, taken from the git history, store one of everything for test_upgrade.py.

The release is used through its commands, its API and DICOM alone. The patients are a generated phantom.
"""

import hashlib
import json
import shlex
import shutil
import subprocess
from contextlib import closing
from pathlib import Path
from unittest import mock

from pydicom import dcmread

import clinic.site
from clinic.fractions import Fractions
from clinic.peers import wait_for
from rt import squares
from sctnode.demo.example_plans import beam, rtplan
from sctnode.demo.examples import TINY_SPACING_MM, Patient, save, structure_set, write_example
from sctnode.demo.phantom import phantom_fraction
from sctnode.dicom.rois import Roi

COMMIT = "a24605cd96deb0e98be2e960f5270a692223f2a1"
GIT = "git", "-C", Path(__file__).parents[2]
PASSWORD = "correct horse battery"
RECIPE = 'extends = "starter"\n[design]\nwidths = [4, 4, 4, 4]\n'

# The release's engine needs a library that is not among today's. What it stores does not depend on the physics.
ENGINE = """
import numpy as np
from sctnode.dose.distribution import Dose

def compute_doses(beams, scans, grid, region, settings):
    return [Dose(np.float32(2 + number / 50) * region, grid) for number in range(len(scans))]
"""


def run(site, *arguments, stdin=""):
    done = site.run(*map(str, arguments), stdin=stdin)
    assert done.returncode == 0, done.stderr
    return done.stdout


def train(folder, fraction):
    for number in range(3):
        write_example(folder / f"export/{number}", fraction, patient=Patient(f"PAST-{number}"))
    (folder / "tiny.toml").write_text(RECIPE)
    for command in (
        "prepare export --out set --split 1 1 1 --spacing-mm 6 4 4 --processes 1",
        "train set --recipe tiny.toml --out bundle --max-steps 2",
        "evaluate set --model bundle --out report",
    ):
        subprocess.run([clinic.site.SCTNODE, *command.split()], cwd=folder, check=True)


def plan_for(planning_files, folder):
    planning = list(map(dcmread, planning_files))
    structures = structure_set(planning, [Roi("PTV", "PTV", squares(15, range(-9, 10, 6)))])
    return save([structures, rtplan([beam(gantry=90)], planning[0], structures)], folder)


def treat(site, linac):
    """Leave a job in each state in which one can rest."""

    def reaches(job, state):
        wait_for(
            lambda: site.get(f"/api/jobs/{job}").json().get("job", {}).get("state") == state, f"{job}: {state}", 120
        )

    site.start_tps()
    site.start("node", "serve")
    site.push(*(planning := linac.planning(0)), *plan_for(planning, site.folder / "plan"), *linac.cbct(0, 0))
    reaches(1, "delivered")
    wait_for(lambda: (site.get("/api/jobs/1").json()["dose"] or {}).get("state") == "done", "the dose of the day")
    run(site, "jobs", "recompute", 1)
    reaches(2, "held")
    site.push(*linac.cbct(1, 0))
    reaches(3, "waiting")
    site.push(*linac.cbct(1, 1))
    reaches(4, "waiting")
    run(site, "jobs", "cancel", 4)
    site.kill("tps")
    site.push(*linac.planning(2), *linac.cbct(2, 0))
    reaches(5, "sending")
    for path in (damaged := linac.cbct(2, 1))[:-1]:
        image = dcmread(path)
        image.PixelData = bytes(len(image.PixelData))
        image.save_as(path)
    site.push(*damaged)
    reaches(6, "failed")
    stop(site)
    site.start("node", "serve", "--role", "listener", "--role", "scheduler", "--role", "web")
    site.push(*linac.cbct(2, 2))
    reaches(7, "queued")


def stop(site):
    site.processes["node"].terminate()
    site.processes["node"].wait()


def answers_of(site):
    paths = [
        "/api/jobs",
        *(f"/api/jobs/{job['id']}" for job in site.jobs()),
        "/api/jobs/1/course",
        "/api/jobs/2/images",
    ]
    picture = site.get("/api/jobs/2/images/axial/10").raise_for_status().content
    return {
        "api": {path: site.get(path).raise_for_status().json() for path in paths},
        "slice": {"bytes": len(picture), "sha256": hashlib.sha256(picture).hexdigest()},
        "audit": run(site, "audit", "--csv").splitlines(),
        "models": json.loads(run(site, "model", "list", "--json")),
        "password": PASSWORD,
    }


def use_node(folder, example, settings=""):
    folder.mkdir()
    with closing(clinic.site.Site(folder)) as site:
        site.configure(top=f'model = "../bundle"\n{settings}', source="quiet_s = 0.5", accept=False)
        bundle, report = folder.with_name("bundle"), folder.with_name("report")
        run(site, "model", "commission", bundle, "--report", report, "--by", "A Physicist", "--activate")
        for role in ("admin", "physicist"):
            run(site, "user", "add", role, "--role", role, stdin=f"{PASSWORD}\n")
        treat(site, Fractions(example, folder / "linac"))
        (folder / "answers.json").write_text(json.dumps(answers_of(site), indent=1))
        stop(site)
        run(site, "backup", folder / "backups")


def is_in_history():
    return bool(shutil.which("git")) and not subprocess.run([*GIT, "cat-file", "-e", COMMIT]).returncode


def install(folder):
    """The release's `sctnode`, on today's libraries."""
    folder.mkdir()
    source = subprocess.check_output([*GIT, "archive", COMMIT, "service", "models"])
    subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
    (folder / "service/sctnode/dose/engine.py").write_text(ENGINE)
    (folder / "service/pydosert.py").touch()
    path = shlex.quote(f"{folder / 'service'}:{folder / 'models'}")
    program = folder / "sctnode"
    program.write_text(f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(str(clinic.site.SCTNODE))} "$@"\n')
    program.chmod(0o755)
    return str(program)


def record(folder, postgres):
    fraction, url = phantom_fraction(seed=0, spacing_mm=TINY_SPACING_MM), postgres()
    with mock.patch.object(clinic.site, "SCTNODE", install(folder / "release")):
        train(folder, fraction)
        example = write_example(folder / "example", fraction)
        use_node(folder / "sqlite", example)
        use_node(folder / "postgres", example, f'database_url = "{url}"')
    postgres.client("pg_dump", url, "--no-owner", "--file", folder / "postgres/database.sql")
