"""`sctnode dose`."""

import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from sctnode.cli.dose_printing import print_tables
from sctnode.cli.options import DEFAULT_CONFIG, ConfigFile, node_session, operator

Structures = Annotated[Path | None, typer.Option(metavar="FILE", help="An RTSTRUCT, for D95, Dmean and Dmax.")]
EngineConfig = Annotated[
    Path | None,
    typer.Option("--config", "-c", envvar="SCTNODE_CONFIG", metavar="FILE", help="For its density curve and beams."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")]
TOTAL_HELP = "The fractions of the whole course, over all its plans."


def dose_commands() -> typer.Typer:
    app = typer.Typer(help="Compare doses, calculate a plan, and add up a course.", no_args_is_help=True)
    for command in (compare, calculate, recalculate, accumulate, count, retry):
        app.command()(command)
    return app


def compare(
    reference: Annotated[Path, typer.Argument(help="The RTDOSE to compare against.")],
    evaluated: Annotated[Path, typer.Argument(help="The RTDOSE to judge, on any grid.")],
    structures: Structures = None,
    criterion: Annotated[
        list[str] | None, typer.Option(metavar="PERCENT/MM", help="Such as 3/2; repeatable. Default: 1/1 and 2/2.")
    ] = None,
    local: Annotated[bool, typer.Option("--local", help="Percent of each point's dose, not of the maximum.")] = False,
    threshold: Annotated[float, typer.Option(min=0, max=100, help="Percent of the reference maximum.")] = 10,
    report: Annotated[Path | None, typer.Option(metavar="DIR", help="A new folder for a report with figures.")] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="BUNDLE", help="The model under the evaluated dose, or `starter`.")
    ] = None,
    json_output: AsJson = False,
) -> None:
    """Gamma pass rates, the mean difference and DVH figures of two doses from the planning system."""
    from sctnode.dicom.folders import require_vacant
    from sctnode.dose.comparison import compare_files
    from sctnode.dose.records import Criterion, as_json
    from sctnode.dose.tables import agreement_table, structure_table

    criteria = [Criterion.parse(written, local) for written in criterion or ("1/1", "2/2")]
    if report:
        require_vacant(report)
    compared = compare_files(reference, evaluated, structures, criteria, threshold, _hash_of(model) if model else None)
    figures, notes = compared.figures, list(compared.figures.notes)
    if report:
        from sctnode.dose.report import write_report

        notes.append(f"The report is {write_report(compared, report)}")
    if json_output:
        print(json.dumps(as_json(figures), indent=2))
    else:
        print_tables([agreement_table(figures.agreement), structure_table(figures)], notes)


def calculate(
    plan: Annotated[Path, typer.Argument(help="A photon RTPLAN.")],
    ct: Annotated[Path, typer.Option(metavar="DIR", help="A planning or synthetic CT in the plan's frame.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The new RTDOSE.")],
    structures: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An RTSTRUCT, for overrides, couch and bolus. Default: the plan's in --ct."),
    ] = None,
    config: EngineConfig = None,
    json_output: AsJson = False,
) -> None:
    """Estimate a plan's dose on a CT, in Gy over all fractions. No substitute for the planning system."""
    from sctnode.config import Config, load_config
    from sctnode.dose import calculation

    result = calculation.calculate(plan, ct, structures, out, load_config(config) if config else Config())
    if json_output:
        print(json.dumps(asdict(result), indent=2))
    else:
        summary = f"Wrote {out}: up to {result.maximum_gy:.2f} Gy over the plan's {result.fractions} fraction(s)."
        print_tables([], [summary, *result.notes])


def recalculate(
    plan: Annotated[Path, typer.Argument(help="A photon RTPLAN.")],
    planning: Annotated[Path, typer.Option(metavar="DIR", help="The planning CT.")],
    synthetic: Annotated[Path, typer.Option(metavar="DIR", help="A synthetic CT that was made on it.")],
    structures: Structures = None,
    config: EngineConfig = None,
    json_output: AsJson = False,
) -> None:
    """Estimate how a plan's dose changes on a synthetic CT. No substitute for the planning system."""
    from sctnode.config import Config, load_config
    from sctnode.dose import recalculation
    from sctnode.dose.records import as_json
    from sctnode.dose.tables import agreement_table, change_table

    settings = (load_config(config) if config else Config()).dose
    change = recalculation.recalculate(plan, planning, synthetic, structures, settings)
    if json_output:
        print(json.dumps(as_json(change), indent=2))
    else:
        print_tables([agreement_table(change.agreement, "the planned maximum"), change_table(change)], change.notes)


def accumulate(
    planning: Annotated[
        list[Path],
        typer.Option(metavar="DIR", help="The planning CT, structure set, plan and planned dose. Once for each plan."),
    ],
    fraction: Annotated[
        list[Path],
        typer.Option(
            metavar="DIR",
            help="What `convert` wrote with the companions contours and deformation, and perhaps an RTDOSE of the "
            "whole plan on that series. Once for each fraction.",
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the RTDOSE of the sum.")],
    total: Annotated[int | None, typer.Option(min=1, help=TOTAL_HELP)] = None,
    config: Annotated[
        Path | None,
        typer.Option("--config", "-c", envvar="SCTNODE_CONFIG", metavar="FILE", help="For its goals, curve and beams."),
    ] = None,
    json_output: AsJson = False,
) -> None:
    """Add fractions up through their deformations, and hold the course against its goals. An estimate."""
    from sctnode.config import Config, load_config
    from sctnode.dose.course_folders import SUM_FILE, accumulate_folders
    from sctnode.dose.tables import course_notes, course_table, goal_table

    course = accumulate_folders(planning, fraction, out, load_config(config) if config else Config(), total)
    if json_output:
        print(json.dumps({"rtdose": out / SUM_FILE, **asdict(course)}, indent=2, default=str))
    else:
        print_tables(
            [course_table(course), goal_table(course)], [*course_notes(course), f"The sum is {out / SUM_FILE}"]
        )


def count(
    job: Annotated[int, typer.Argument(min=1, max=2**31 - 1, help="The number of any job of the patient.")],
    given: Annotated[int | None, typer.Option(help="The fractions given up to and including today.")] = None,
    total: Annotated[int | None, typer.Option(help=TOTAL_HELP)] = None,
    first_day: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Earlier fractions are of another course.")
    ] = None,
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Correct a course's fractions. It replaces what was said before, so with no option it withdraws that."""
    from sctnode.clock import utc_now
    from sctnode.course.courses import correct_count
    from sctnode.db.dose_tables import Correction
    from sctnode.jobs.actions import find_job

    correction = Correction(given, total, first_day.date() if first_day else None)
    with node_session(config, writing=True) as (session, _):
        correct_count(session, find_job(session, job), correction, utc_now(), operator())
    print(f"The node sums the course of job {job} again. `sctnode jobs course {job}` shows it.")


def retry(
    job: Annotated[int, typer.Argument(min=1, max=2**31 - 1, help="A delivered job's number.")],
    config: ConfigFile = DEFAULT_CONFIG,
) -> None:
    """Have the node compute a job's dose of the day again, as after a change of its [dose] settings."""
    from sctnode.clock import utc_now
    from sctnode.course import daily_doses

    with node_session(config, writing=True) as (session, _):
        daily_doses.retry(session, job, utc_now(), operator())
    print(f"The dose of the day of job {job} is queued.")


def _hash_of(model: Path) -> str:
    from sctmodels.bundle import STARTER, read_bundle

    return read_bundle(STARTER if str(model) == "starter" else model)[0].sha256
