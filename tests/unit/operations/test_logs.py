import json
import logging

import pytest

from sctnode.errors import SctnodeError
from sctnode.logs import JsonFormatter, TextFormatter


def test_a_change_of_state_is_one_line_of_json_with_its_job(bench, caplog):
    caplog.set_level(logging.INFO, "sctnode")
    bench.push_fraction()
    bench.finish(bench.claim(), 'Two\n"lines".')
    line = JsonFormatter().format(caplog.records[-1])
    wanted = {"level": "info", "job_id": 1, "message": 'Job 1 is failed. Two\n"lines".'}
    assert "\n" not in line and wanted.items() <= json.loads(line).items()
    assert "job_id" not in json.loads(JsonFormatter().format(caplog.records[0]))


@pytest.mark.parametrize("formatter", [TextFormatter, JsonFormatter])
def test_a_traceback_shows_where_but_not_the_value_that_a_library_quotes(formatter):
    name = "Vanishing^Vera"
    with pytest.raises(SctnodeError) as caught:
        try:
            float(name)
        except ValueError as error:
            raise SctnodeError("Our own words.") from error
    said = formatter().format(
        logging.makeLogRecord({"msg": "It broke", "exc_info": (caught.type, caught.value, caught.tb)})
    )
    assert "Vanishing" not in said
    assert all(part in said for part in ("float(name)", "ValueError", "Our own words."))
