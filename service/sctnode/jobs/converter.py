"""A loaded model as a converter of jobs. Only a convert worker imports this module, and with it torch."""

import faulthandler
import logging
from functools import partial
from pathlib import Path

from sctmodels.inference import Model, load_model
from sctnode.config import Config
from sctnode.conversion import convert
from sctnode.conversion.findings import Finding
from sctnode.jobs.converting import Claim, Converter
from sctnode.jobs.records import Check, Result

log = logging.getLogger(__name__)


def load_converter(config: Config) -> Converter:
    model = load_model(config.model, config.device)
    log.info("Model %s (%s) is loaded on %s", model.name, model.sha256[:12], model.device)
    return partial(_convert, config, model)


def _convert(config: Config, model: Model, claim: Claim, out: Path) -> Result:
    cbct = [config.data_dir / name for name in claim.inputs.cbct]
    planning = [config.data_dir / name for name in claim.inputs.planning]
    # This watchdog ends the process even if it hangs inside a library. The lease then runs out.
    faulthandler.dump_traceback_later(config.limits.conversion_s, exit=True)
    try:
        conversion = convert(cbct, planning, out, model, version=claim.version)
    finally:
        faulthandler.cancel_dump_traceback_later()
    return Result(
        files=tuple(path.relative_to(config.data_dir).as_posix() for path in conversion.files),
        series_uid=conversion.series_uid,
        alignment=conversion.alignment,
        checks=tuple(map(_check, conversion.findings)),
        hold_reasons=conversion.hold_reasons,
        model_name=model.name,
        model_hash=conversion.model_hash,
        commissioned=model.commissioned,
        timings_s=dict(conversion.timings_s),
    )


def _check(finding: Finding) -> Check:
    value, limit = (None if number is None else float(number) for number in (finding.value, finding.limit))
    return Check(finding.check, finding.problem, value, limit, finding.unit)
