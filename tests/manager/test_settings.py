import inspect
import re
from pathlib import Path

import pytest
import typer

from ctrlfwk import Manager, Settings, UsageError
from ctrlfwk._cli.app import app
from ctrlfwk._cli.run import run
from tests.support.chores import by_name
from tests.support.command import ctrlfwk
from tests.tools.manual import table

# Each field, as text and as what that text means. None is the default.
GIVEN = {
    "kubeconfig": ("/some/where", Path("/some/where")),
    "context": ("staging", "staging"),
    "namespace": ("a,b", ["a", "b"]),
    "max_concurrent_reconciles": ("3", 3),
    "reconcile_timeout": ("1m30s", 90),
    "resync_period": ("1.5h", 5400),
    "watch_strategy": ("client", "client"),
    "leader_elect": ("true", True),
    "leader_election_namespace": ("leases", "leases"),
    "leader_election_id": ("my.lease", "my.lease"),
    "leader_election_lease_duration": ("60", 60),
    "leader_election_renew_deadline": ("40s", 40),
    "leader_election_retry_period": ("500ms", 0.5),
    "shards": ("8", 8),
    "shard_scope": ("tests.support.chores:by_name", by_name),
    "graceful_shutdown_timeout": ("0", 0),
    "metrics_bind_address": (":8080", ":8080"),
    "health_probe_bind_address": ("[::1]:8081", "[::1]:8081"),
    "webhook_bind_address": (":9443", ":9443"),
    "webhook_url": ("https://[::1]:9443/", "https://[::1]:9443"),
    "webhook_cert_dir": ("/certs", Path("/certs")),
    "webhook_configuration": ("my.hooks", "my.hooks"),
    "log_level": ("DEBUG", "debug"),
    "log_format": ("json", "json"),
}
MEANT = {name: value for name, (_, value) in GIVEN.items()}


def flag(name):
    return "--" + name.replace("_", "-")


@pytest.fixture
def settings_from(monkeypatch):
    def settings_from(*flags):
        seen = []
        monkeypatch.setattr(Manager, "run", lambda manager: seen.append(manager._settings))
        assert ctrlfwk("run", "samples.widget", *flags) == (0, "", "")
        return dict(seen[0])

    return settings_from


def test_every_field_is_a_flag_and_is_in_the_manual():
    assert (
        GIVEN.keys()
        == Settings.model_fields.keys()
        == inspect.signature(run).parameters.keys()
        - {
            "invocation",
            "targets",
        }
    )
    options = {name for each in typer.main.get_command(app).commands["run"].params for name in each.opts}
    assert set(map(flag, GIVEN)) == set(re.findall(r"(?m)^\| `(--[\w-]+)` \|", table("settings"))) <= options


def test_flags_variables_and_fields_agree(settings_from, monkeypatch):
    assert dict(Settings(**MEANT)) == MEANT
    assert not [name for name, default in Settings() if default == MEANT[name]]
    flags = [flag(name) if value is True else f"{flag(name)}={text}" for name, (text, value) in GIVEN.items()]
    assert settings_from(*flags) == MEANT
    for name, (text, _) in GIVEN.items():
        monkeypatch.setenv(f"CTRLFWK_{name.upper()}", text)
    assert dict(Settings()) == settings_from() == MEANT


def test_a_flag_outranks_its_variable(settings_from, monkeypatch):
    monkeypatch.setenv("CTRLFWK_LEADER_ELECT", "true")
    monkeypatch.setenv("CTRLFWK_NAMESPACE", "a")
    settings = settings_from("--no-leader-elect", "-n", "b", "-n", "c", "-n", "b")
    assert (settings["leader_elect"], settings["namespace"]) == (False, ["b", "c"])


@pytest.mark.parametrize(
    ("name", "text", "cure"),
    [
        ("namespace", "Not_One", "lower-case letters"),
        ("namespace", "a,,b", "'' is no namespace"),
        ("max_concurrent_reconciles", "0", "greater than or equal to 1"),
        ("max_concurrent_reconciles", "many", "valid integer"),
        ("reconcile_timeout", "soon", "a form like 90s"),
        ("reconcile_timeout", "5m5", "a form like 90s"),
        ("resync_period", "inf", "finite"),
        ("graceful_shutdown_timeout", "-1", "greater than or equal to 0"),
        ("watch_strategy", "both", "'server' or 'client'"),
        ("leader_elect", "perhaps", "boolean"),
        ("leader_election_id", "My Lease", "cannot name a Lease"),
        ("leader_election_id", "my..lease", "with dashes or a dot between them"),
        ("leader_election_retry_period", "0", "greater than 0"),
        ("leader_election_lease_duration", "nan", "greater than or equal to 1"),
        ("shards", "0", "greater than or equal to 1"),
        ("shards", "257", "less than or equal to 256"),
        ("shard_scope", "nowhere:nothing", "No module named 'nowhere'"),
        ("shard_scope", "math:pi", "callable"),
        ("shard_scope", "asyncio:sleep", "plain `def`"),
        ("metrics_bind_address", "8080", "a form like :8080"),
        ("health_probe_bind_address", ":70000", "a form like :8080"),
        ("log_level", "loud", "'warning' or 'error'"),
        ("log_format", "xml", "'text' or 'json'"),
    ],
)
def test_a_bad_value_is_one_line_that_names_flag_variable_and_cure(monkeypatch, name, text, cure):
    with pytest.raises(UsageError) as by_field:
        Settings(**{name: text})
    monkeypatch.setenv(f"CTRLFWK_{name.upper()}", text)
    with pytest.raises(UsageError) as by_variable:
        Settings()
    line = str(by_field.value)
    assert line == str(by_variable.value) and "\n" not in line and cure in line
    assert line.startswith(f"Bad value for {flag(name)} or CTRLFWK_{name.upper()}: ")


@pytest.mark.parametrize(
    ("given", "cure"),
    [
        ("NAMESPACES", "CTRLFWK_NAMESPACE"),
        ("WATCH_NAMESPACE", "CTRLFWK_NAMESPACE"),
        ("LOGLEVEL", "CTRLFWK_LOG_LEVEL"),
        ("SHRADS", "CTRLFWK_SHARDS"),
        ("leader_elct", "CTRLFWK_LEADER_ELECT"),
        ("LEADER_ELECTION", "CTRLFWK_LEADER_ELECT"),
        ("METRICS_PORT", "ctrlfwk run --help"),
    ],
)
def test_a_variable_of_no_setting_is_refused_with_the_cure_unless_it_is_empty(monkeypatch, given, cure):
    usual = Settings()
    monkeypatch.setenv(f"CTRLFWK_{given}", "hunter2")
    with pytest.raises(UsageError, match=rf"variable CTRLFWK_{given}\. .*{cure}\b") as error:
        Settings()
    assert "hunter2" not in str(error.value)
    monkeypatch.setenv(f"CTRLFWK_{given}", "")
    assert Settings() == usual


def test_the_variable_of_the_embedded_cluster_is_not_refused(monkeypatch):
    usual = Settings()
    monkeypatch.setenv("CTRLFWK_KUBERNETES_VERSION", "1.33")
    assert Settings() == usual


@pytest.mark.parametrize("service", ["", "WEBHOOK_", "METRICS_", "WEBHOOK_CONFIGURATION_", "LEADER_ELECTION_"])
def test_the_variables_that_kubernetes_gives_for_a_service_are_not_taken_for_misspelt(monkeypatch, service):
    usual = Settings()
    for name in ("PORT", "SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTPS", "PORT_443_TCP", "PORT_443_TCP_ADDR"):
        monkeypatch.setenv(f"CTRLFWK_{service}{name}", "443")
    assert Settings() == usual


def test_lease_times_out_of_order_and_unknown_fields_are_refused():
    for name, seconds in (("lease_duration", 5), ("lease_duration", 10), ("retry_period", 10)):
        with pytest.raises(UsageError, match="below the lease duration"):
            Settings(**{f"leader_election_{name}": seconds})
    with pytest.raises(UsageError, match="There is no setting 'namespaces'"):
        Settings(namespaces=["a"])
