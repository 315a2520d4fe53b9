"""The files in deploy/, each checked by its own tool, and the containers' commands run as processes."""

import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import httpx2
import kubernetes_validate
import pytest
import yaml

from clinic.bench import TPS
from clinic.certificates import Authority
from clinic.listeners import web_hook
from clinic.peers import LOOPBACK, free_port, wait_for
from clinic.site import TOKEN, environment
from sctnode.compression import content_of
from sctnode.config import load_config
from sctnode.demo.examples import Patient

ROOT = Path(__file__).parents[3]
DEPLOY, TOOLS = ROOT / "deploy", Path(sys.prefix, "tools")  # `make test` puts the tools there
KUBERNETES = "1.33"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def replaced(text, replacements):
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def manifests():
    names = yaml.safe_load((DEPLOY / "kubernetes/kustomization.yaml").read_text())["resources"]
    return [each for name in names for each in yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text())]


def pods():
    """By the name of their one container."""
    specs = [each["spec"].get("jobTemplate", each)["spec"] for each in manifests() if "spec" in each]
    return {
        pod["containers"][0]["name"]: pod for pod in (each["template"]["spec"] for each in specs if "template" in each)
    }


def services():
    return yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


def test_systemd_accepts_the_units_and_confines_each(tmp_path):
    folder = shutil.copytree(DEPLOY / "systemd", tmp_path / "units")
    for unit in folder.glob("*.service"):
        unit.write_text(replaced(unit.read_text(), {"/opt/sctnode": sys.prefix}))
    units = [folder / f"sctnode{name}.service" for name in ("", "-worker@0", "-backup")]
    assert run("systemd-analyze", "verify", "--recursive-errors=no", *units, folder / "sctnode-backup.timer") == ""
    for unit in units:
        findings = json.loads(run("systemd-analyze", "security", "--offline=yes", "--json=short", unit))
        assert {"UserOrDynamicUser", "ProtectSystem", "UMask"} <= {
            each["json_field"] for each in findings if each["set"]
        }


@pytest.mark.skipif(
    not (TOOLS / "docker-compose").exists(), reason="neither Docker Compose nor micromamba is installed"
)
def test_compose_accepts_its_files_only_with_passwords_and_publishes_neither_postgres_nor_redis(tmp_path):
    shutil.copytree(DEPLOY, tmp_path / "deploy")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path)
    files = "-f", "docker-compose.yml", "-f", "deploy/compose.gpu.yml"
    command, options = [TOOLS / "docker-compose", *files, "config", "--format", "json"], {"cwd": tmp_path}
    assert "make-env.sh" in subprocess.run(command, capture_output=True, text=True, **options).stderr
    run(tmp_path / "deploy/make-env.sh")
    project = json.loads(subprocess.check_output(command, **options))
    published = {
        (name, port["host_ip"]) for name, each in project["services"].items() for port in each.get("ports", ())
    }
    assert published == {("node", LOOPBACK)}
    assert [list(project["services"][name]["networks"]) for name in ("postgres", "redis")] == [["backend"]] * 2
    assert project["networks"]["backend"]["internal"]
    assert project["services"]["worker"]["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"


@pytest.mark.filterwarnings("ignore::DeprecationWarning:kubernetes_validate")
def test_the_manifests_fit_the_schemas_of_kubernetes_and_run_the_commands_of_compose(tmp_path):
    for manifest in manifests():
        kubernetes_validate.validate(manifest, KUBERNETES, strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(manifests()[0] | {"dta": {}}, KUBERNETES, strict=True)
    for pod in pods().values():
        assert {each["name"] for each in pod["containers"][0]["volumeMounts"]} == {v["name"] for v in pod["volumes"]}
    for name in ("node", "worker"):
        assert pods()[name]["containers"][0]["args"] == services()[name]["command"].split()
    assert pods()["worker"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": 1}
    (tmp_path / "database_url").write_text("postgresql://db/x")
    (tmp_path / "broker_url").write_text("redis://redis")
    text = replaced(manifests()[0]["data"]["sctnode.toml"], {"/run/secrets/sctnode": tmp_path})
    (tmp_path / "sctnode.toml").write_text(text)
    assert load_config(tmp_path / "sctnode.toml").database_url.get_secret_value() == "postgresql://db/x"


def test_promtool_accepts_the_rules_and_they_fire_only_in_trouble():
    run(TOOLS / "promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    run(TOOLS / "promtool", "test", "rules", Path(__file__).with_name("alert_rules_test.yml"))


class Containers:
    """The image's entry point with Compose's commands, variables and configuration. Only addresses and paths differ."""

    def __init__(self, site, database_url, hook_url):
        self.site, self.redis_port = site, free_port()
        self.secrets = {"POSTGRES_PASSWORD": "hunter2", "REDIS_PASSWORD": "hunter3", "SCTNODE_API_TOKEN": TOKEN}
        self.entry_point = json.loads(re.search(r"(?m)^ENTRYPOINT (.*)", (ROOT / "Dockerfile").read_text())[1])
        self.addresses = {
            "//sctnode:": "//test:",
            "@postgres/sctnode": f"@{database_url.partition('@')[2]}",
            "@redis:6379": f"@{LOOPBACK}:{self.redis_port}",
            ":8080/": f":{site.web_port}/",
            "/var/backups/sctnode": str(site.folder / "backups"),
        }
        self.local = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "no_proxy": LOOPBACK,
            "SCTNODE_CONFIG": str(DEPLOY / "sctnode.toml"),
            "SCTNODE_DATA_DIR": str(site.folder / "data"),
            "SCTNODE_DICOM": json.dumps({"host": LOOPBACK, "port": site.dicom_port}),
            "SCTNODE_WEB": json.dumps({"host": LOOPBACK, "port": site.web_port}),
            "SCTNODE_SOURCES": json.dumps([{"ae_title": "LINAC1", "host": LOOPBACK}]),
            "SCTNODE_DESTINATIONS": json.dumps([TPS | {"port": site.tps_port, "accept_uncommissioned": False}]),
            "SCTNODE_ALERTS__WEBHOOK_URL": hook_url,
        }

    def filled(self, text):
        text = re.sub(r"\$\{(\w+)[^}]*\}", lambda variable: self.secrets[variable[1]], text)
        return re.sub("|".join(self.addresses), lambda address: self.addresses[address[0]], text)

    def inside(self, name, *command):
        variables = {key: self.filled(value) for key, value in services()[name]["environment"].items()} | self.local
        return ["env", *(f"{key}={value}" for key, value in variables.items()), *map(self.filled, command)]

    def sctnode(self, name, *arguments):
        return self.inside(name, *self.entry_point, *arguments)

    def is_healthy(self, name):
        kind, *test = services()[name]["healthcheck"]["test"]
        shell = ["sh", "-c", test[0].replace("redis-cli", f"redis-cli -p {self.redis_port}")]
        return (
            subprocess.run(self.inside(name, *(test if kind == "CMD" else shell)), capture_output=True).returncode == 0
        )

    def up(self):
        where = "--bind", LOOPBACK, "--port", str(self.redis_port), "--dir", str(self.site.folder)
        self.site.launch("redis", *self.inside("redis", *services()["redis"]["command"], *where))
        wait_for(lambda: self.is_healthy("redis"), "Redis")
        for name in ("node", "worker"):
            self.site.launch(name, *self.sctnode(name, *services()[name]["command"].split()))
        for name in ("node", "worker"):
            wait_for(lambda name=name: "Ready" in self.site.log(name) or self.site.processes[name].poll(), name)
        assert self.is_healthy("node")


def through_the_proxy(site, path):
    folder, port, authority = site.folder / "nginx", free_port(), Authority(site.folder)
    certificate, key = authority.issue("web", f"IP:{LOOPBACK}")
    local = {"listen 443": f"listen {LOOPBACK}:{port}", ":8080": f":{site.web_port}", "/var/log/nginx": folder}
    local |= {"/etc/nginx/tls/sctnode.crt": certificate, "/etc/nginx/tls/sctnode.key": key}
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    server = replaced((DEPLOY / "nginx/sctnode.conf").read_text(), local)
    folder.mkdir()
    main = "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
    (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {scratch}\n{server}}}")
    nginx = TOOLS / "nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"
    run(*nginx, "-t")
    (folder / "nginx.pid").unlink(missing_ok=True)
    site.launch("nginx", *nginx)
    wait_for((folder / "nginx.pid").exists, "nginx")
    trust, login = ssl.create_default_context(cafile=authority.certificate), {"Authorization": f"Bearer {TOKEN}"}
    with httpx2.Client(base_url=f"https://{LOOPBACK}:{port}", verify=trust, trust_env=False, timeout=60) as client:
        answer = client.get(path, headers=login)
        assert client.get("/metrics").status_code == 404
    return answer, (folder / "sctnode.log").read_text()


def test_the_containers_commands_deliver_alert_back_up_and_stop(site, new_postgres_database, varian_example):
    patient = Patient()
    with web_hook() as (hook_url, posts):
        containers = Containers(site, new_postgres_database(), hook_url)
        site.start_tps()
        containers.up()
        site.push(*varian_example.planning, *varian_example.cbct, varian_example.reg)
        wait_for(lambda: any("Job 1 from LINAC1 is held for review" in body["text"] for _, body in posts), "the alert")
    run(*containers.sctnode("node", "jobs", "approve", "1"))
    site.assert_one_series(site.wait_until("delivered"), len(varian_example.planning))
    run(*containers.sctnode("node", *pods()["backup"]["containers"][0]["args"]))

    metrics = site.get("/metrics").text
    run(TOOLS / "promtool", "check", "metrics", input=metrics)
    samples = {line.split("{")[0].split()[0] for line in metrics.splitlines() if not line.startswith("#")}
    assert set(re.findall(r"sctnode_\w+", (DEPLOY / "prometheus/alerts.yml").read_text())) <= samples
    assert samples <= set(re.findall(r"sctnode_\w+", (ROOT / "docs/operations.md").read_text()))
    answer, proxy_log = through_the_proxy(site, f"/api/jobs?search={patient.patient_id}")
    assert len(answer.json()) == 1 and "Strict-Transport-Security" in answer.headers and "/api/jobs" in proxy_log

    for name in ("worker", "node"):
        site.processes[name].send_signal(signal.SIGTERM)
    assert [site.processes[name].wait(120) for name in ("worker", "node")] == [0, 0]
    logs = site.log("node") + site.log("worker")
    assert {entry.get("job_id") for entry in map(json.loads, logs.splitlines())} == {None, 1}
    told = logs + metrics + proxy_log + json.dumps([body for _, body in posts])
    assert [each for each in (patient.patient_id, patient.name, *containers.secrets.values()) if each in told] == []
    written = [path for name in ("data", "backups") for path in (site.folder / name).rglob("*")]
    assert [path for path in written if path.stat().st_mode & 0o077] == []

    command = [*containers.entry_point, "restore", site.folder / "backups"]
    run(*command, env=environment() | containers.local | {"SCTNODE_DATA_DIR": str(site.folder / "restored")})
    sent = [
        {path.name: content_of(path) for path in site.folder.glob(f"{name}/results/*/*.dcm")}
        for name in ("data", "restored")
    ]
    assert sent[0] == sent[1] != {}
