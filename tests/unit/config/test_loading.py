import os
import re
from importlib.resources import files

import pytest

from sctnode.config import Limits, load_config
from sctnode.config.loading import ConfigError

TEMPLATE = files("sctnode").joinpath("config/template.toml").read_text()
DESTINATION = '[[destinations]]\nname = "tps"\nae_title = "TPS"\nhost = "tps.example"\nport = 104\n'
MAIL = "[alerts.mail]\nhost = 'mail.example'\nsender = 'a@example.org'\nto = ['b@example.org']\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("SCTNODE_")]:
        monkeypatch.delenv(name)

    def load(text, encoding="utf-8"):
        (tmp_path / "node.toml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "node.toml")

    return load


def test_the_defaults_let_nobody_in_and_send_nothing_unapproved(load):
    config = load(DESTINATION)
    assert (config.dicom.host, config.web.host) == ("127.0.0.1", "127.0.0.1")
    assert (config.sources, config.api_token, config.destinations[0].accept_uncommissioned) == ((), None, False)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "192.0.2.1", "node.example"])
def test_on_a_network_a_source_needs_a_host_or_tls_or_leave_to_call_from_anywhere(load, address):
    start = f"[dicom]\nhost = '{address}'\ntls = {{certificate = 'c', key = 'k', trust = 't'}}\n"
    start += "[[sources]]\nae_title = 'A'\n"
    for tie in ("host = 'a.example'", "tls = true\ncertificate_name = 'a.example'", "any_host = true"):
        assert load(start + tie).source("A")
    with pytest.raises(ConfigError, match="could call itself 'A'"):
        load(start)
    for loopback in ("127.0.0.2", "::1", "localhost"):
        assert load(start.replace(f"'{address}'", f"'{loopback}'")).source("A")


def test_folders_are_relative_to_the_file(load, tmp_path):
    config = load('model = "bundle"')
    assert (config.data_dir, config.model) == (tmp_path / "data", tmp_path / "bundle")


def test_the_environment_overrides_single_keys(load, monkeypatch):
    monkeypatch.setenv("SCTNODE_DICOM__PORT", "104")
    monkeypatch.setenv("SCTNODE_API_TOKEN", "secret")
    monkeypatch.setenv("SCTNODE_BROKER_URL", "")
    config = load('[dicom]\nport = 1\nae_title = "MINE"')
    assert (config.dicom.port, config.dicom.ae_title, config.broker_url) == (104, "MINE", None)
    assert config.api_token.get_secret_value() == "secret"
    assert "secret" not in repr(config)


def test_secrets_come_from_files_that_a_key_or_a_variable_names(load, monkeypatch, tmp_path):
    for name, secret in {"token": "hunter2\n", "database": "postgresql://me:hunter2@db/x", "empty": "\n"}.items():
        (tmp_path / name).write_text(secret)
    monkeypatch.setenv("SCTNODE_DATABASE_URL_FILE", str(tmp_path / "database"))
    monkeypatch.setenv("SCTNODE_ALERTS__MAIL__PASSWORD_FILE", "token")
    config = load(f"api_token_file = 'token'\n{MAIL}user = 'me'")
    assert config.api_token.get_secret_value() == config.alerts.mail.password.get_secret_value() == "hunter2"
    assert config.database_url.get_secret_value() == "postgresql://me:hunter2@db/x"
    assert "hunter2" not in repr(config) + config.model_dump_json()
    with pytest.raises(ConfigError, match="api_token_file is empty"):
        load(f"api_token_file = 'empty'\n{MAIL}user = 'me'")


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(TEMPLATE.replace("\n", "\r\n"), "utf-8-sig") == load(TEMPLATE)
    with pytest.raises(ConfigError, match="UTF-8"):
        load(TEMPLATE, "utf-16")


def test_the_limits_in_the_template_are_the_defaults(load, tmp_path):
    (tmp_path / "api_token").write_text("secret")
    assert load(re.sub(r"(?m)^# (\[|\w+ = )", r"\1", TEMPLATE)).limits == Limits()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("datadir = 'x'", "datadir: unknown key"),
        ("[[structures]]\naction = 'rigid'", "structures[1]: a structure's rule needs a type, a name or both"),
        ("[[structures]]\naction = 'rigid'\nnames = 'x'", "structures[1].names: unknown key"),
        ("[[structures]]\naction = 'keep'\nname = 'x'", "structures[1].action: Input should be 'deform'"),
        ("_env_file = 'x'", "_env_file: unknown key"),
        ("self = 1", "self: unknown key"),
        ("DATA_DIR = 'x'", "DATA_DIR: unknown key"),
        (DESTINATION + "accept_uncomissioned = true", "destinations[1].accept_uncomissioned: unknown key"),
        (DESTINATION * 2, "two [[destinations]] have the name 'tps'"),
        (DESTINATION.replace("port = 104", ""), "destinations[1].port: this key is required"),
        (DESTINATION.replace("tps.example", "tps.example:104"), "without a port"),
        (DESTINATION + "sources = ['LINAC9']", "names 'LINAC9', which is no source"),
        (DESTINATION + "hu_range = [0, 100]", "`hu_range` must run"),
        (DESTINATION + "description = '{patient}'", "may use only"),
        (DESTINATION + "companions = ['rtdose']", "destinations[1].companions[1]"),
        (DESTINATION + "equipment = {staton_name = 'A'}", "equipment.staton_name: unknown key"),
        ("[[scanners]]\nmakes = 'cbct'", "at least one of"),
        ("[[sources]]\nae_title = 'A'\nhost = 'a'\nany_host = true", "not both"),
        ("[[sources]]\nae_title = 'A'\ncommitment_port = 104\ncommitment = false", "cannot go with"),
        ("[sources]\nae_title = 'A'", "double brackets"),
        ("[[sources]]\nae_title = 'A'\nreg_wait_s = true", "must be a number"),
        ("[[sources]]\nae_title = 'A'\nquiet_s = nan", "quiet_s"),
        ("[dicom]\nae_title = 'SEVENTEEN_LETTERS'", "1 to 16"),
        ("[dicom]\nport = 70000", "dicom.port"),
        ("data_dir = ''", "must name a folder"),
        ("device = 'gpu'", "'auto', 'cpu' or 'cuda'"),
        ("database_url = 'mysql://me:hunter2@db/x'", "database_url must start with postgresql"),
        ("database_url = 'postgresql://me:p@hunter2@db/x'", "write @ : / ? # as"),
        ("broker_url = 'redis://:hunter2/x@redis/0'", "broker_url is not a URL"),
        ("broker_url = 'redis://:1/hunter2@redis/0'", "broker_url is not a URL"),
        ("api_token_file = 'hunter2'", "api_token_file cannot be read: No such file"),
        ("api_token = 'hunter2'\napi_token_file = 'x'", "not both"),
        ("[alerts]\nwebhook_url = 'https://chat.example/hunter2 x'", "without spaces"),
        ("[alerts]\nwebhook_url = 'https://me:hunter2@chat.example/'", "cannot hold a login"),
        (MAIL + "user = 'me'\npassword = 'hunter2'\nsecurity = 'none'", "a password needs security"),
        ("[retention]\nkeep_days = 7", "at least treatment_days"),
        ("[dicom]\nport = ", "not valid TOML"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as error:
        load(text)
    assert "hunter2" not in str(error.value)
