"""Every setting of a running operator: each is a field here, a `CTRLFWK_*` variable and a flag of `ctrlfwk run`."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ImportString, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from ctrlfwk._model.errors import UsageError
from ctrlfwk._model.identity import DNS_LABEL, ObjectKey, child_name
from ctrlfwk._model.units.duration import parse_duration

_URL = re.compile(r"https://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9][A-Za-z0-9.-]*)(:(?P<port>[0-9]{1,5}))?/?")
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]*):(\d{1,5})")


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return parse_duration(value).total_seconds() if value.endswith(("s", "m", "h")) else float(value)
    except ValueError:
        raise ValueError(f"{value!r} is no time; use seconds, or a form like 90s or 1h30m") from None


def _names(value: object) -> object:
    parts = [value] if isinstance(value, str) else value
    if not isinstance(parts, list | tuple):
        return value
    return list(dict.fromkeys(name.strip() for part in parts for name in str(part).split(",")))


def _namespace(name: str) -> str:
    if not re.fullmatch(DNS_LABEL, name):
        raise ValueError(f"{name!r} is no namespace; use lower-case letters, digits and dashes")
    return name


def _lease_name(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]+((-+|\.)[a-z0-9]+)*", name) or len(name) > 200:
        cure = "use up to 200 lower-case letters and digits, with dashes or a dot between them"
        raise ValueError(f"{name!r} cannot name a Lease or a configuration; {cure}")
    return name


def split_address(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[2]) > 65535:
        raise ValueError(f"{address!r} is no address; use a form like :8080 or 127.0.0.1:8080")
    return match[1].strip("[]"), int(match[2])


def _address(address: str | None) -> str | None:
    if not address or address == "0":  # As in controller-runtime, "0" turns it off.
        return None
    split_address(address)
    return address


def _url(url: str) -> str:
    match = _URL.fullmatch(url)
    if not match or int(match["port"] or 0) > 65535:
        raise ValueError("use a form like https://192.0.2.1:9443, with no path, query or password")
    return url.rstrip("/")


def _plain(function: Callable[[ObjectKey], str]) -> Callable[[ObjectKey], str]:
    if inspect.iscoroutinefunction(function):
        raise ValueError("it is an `async def`; use a plain `def` that returns a string")
    return function


_Seconds = Annotated[float, BeforeValidator(_seconds), Field(allow_inf_nan=False)]
_Namespace = Annotated[str, AfterValidator(_namespace)]
_Address = Annotated[str | None, AfterValidator(_address)]
_Level = Annotated[Literal["trace", "debug", "info", "warning", "error"], BeforeValidator(lambda it: str(it).lower())]
if TYPE_CHECKING:
    _Scope = Callable[[ObjectKey], str]
else:
    _Scope = Annotated[ImportString[Callable[[ObjectKey], str]], AfterValidator(_plain)]


class Settings(BaseSettings):
    """How a Manager runs. A field that is not given comes from its `CTRLFWK_*` variable, or else is the default.

    A time is in seconds, or a string such as `90s` or `1h30m`. A bad value raises `UsageError`.
    """

    model_config = SettingsConfigDict(env_prefix="CTRLFWK_", env_ignore_empty=True, frozen=True, defer_build=True)

    kubeconfig: Path | None = None
    """The default is `KUBECONFIG`, then `~/.kube/config`, then the pod's service account."""
    context: str | None = None
    """The default is the kubeconfig's current context."""
    namespace: Annotated[list[_Namespace], NoDecode, BeforeValidator(_names)] = []
    """Serve only these namespaces, so that Roles are enough. The default is all."""
    max_concurrent_reconciles: int = Field(default=48, ge=1)
    """For all reconcilers together."""
    reconcile_timeout: _Seconds = Field(default=300, gt=0)
    """After this long a reconcile is cancelled, and tried again."""
    resync_period: _Seconds = Field(default=36000, gt=0)
    """How often every object is reconciled though nothing changed."""
    watch_strategy: Literal["server", "client"] = "server"
    """Where selectors are matched: one filtered watch for each, or one watch for each kind."""
    leader_elect: bool = False
    """Reconcile only while holding a Lease."""
    leader_election_namespace: _Namespace | None = None
    """The default is the pod's namespace, or the context's."""
    leader_election_id: Annotated[str, AfterValidator(_lease_name)] | None = None
    """The Lease's name. The default is `<name>.<group>` of the reconciler whose name sorts first."""
    leader_election_lease_duration: _Seconds = Field(default=15, ge=1)
    """How long others wait for a silent leader."""
    leader_election_renew_deadline: _Seconds = Field(default=10, gt=0)
    """How long a leader that cannot renew goes on."""
    leader_election_retry_period: _Seconds = Field(default=2, gt=0)
    """How often it renews, and others try."""
    shards: int = Field(default=1, ge=1, le=256)
    """Spread the objects over this many Leases. More than 1 turns leader election on."""
    shard_scope: _Scope | None = None
    """A function, or `module:function`, from a key to the text that picks its shard. The default is the namespace."""
    graceful_shutdown_timeout: _Seconds = Field(default=30, ge=0)
    """How long reconciles in flight may take after SIGTERM."""
    metrics_bind_address: _Address = None
    """Where to serve `/metrics`, such as `:8080`. By default no port is opened."""
    health_probe_bind_address: _Address = None
    """Where to serve `/healthz` and `/readyz`."""
    webhook_bind_address: _Address = None
    """Where to serve the webhooks, such as `:9443`. The default is the host and port of `webhook_url`."""
    webhook_url: Annotated[str, AfterValidator(_url)] | None = None
    """Where the API server reaches an operator outside the cluster, which then registers its own webhooks."""
    webhook_cert_dir: Path | None = None
    """A folder with `tls.crt` and `tls.key`, which are reread when they change. By default it makes its own."""
    webhook_configuration: Annotated[str, AfterValidator(_lease_name)] | None = None
    """The name of its two webhook configurations. The default is `<leader election id>.<namespace>.ctrlfwk.com`."""
    log_level: _Level = "info"
    """The least that is logged."""
    log_format: Literal["auto", "text", "json"] = "auto"
    """`auto` is text on a terminal, and JSON elsewhere."""

    @model_validator(mode="after")
    def _check_lease_times(self) -> Self:
        retry, renew = self.leader_election_retry_period, self.leader_election_renew_deadline
        if not retry < renew < self.leader_election_lease_duration:
            raise ValueError("the retry period must be below the renew deadline, and that below the lease duration")
        return self

    if not TYPE_CHECKING:  # Or type checkers would take this signature for the fields'.

        def __init__(self, **given):
            if "_env_prefix" not in given:
                settings_set_by(os.environ)
            try:
                super().__init__(**given)
            except ValidationError as error:
                raise UsageError(_describe(error)) from None


def without_environment(**given: Any) -> Settings:
    given["_env_prefix"] = "="  # No variable's name starts so.
    return Settings(**given)


def settings_set_by(variables: Mapping[str, str]) -> dict[str, str]:
    """Each variable's setting. One that has none is refused, or a slip would leave a default such as all namespaces."""
    names = {each: each.lower().removeprefix("ctrlfwk_") for each in variables if each.upper().startswith("CTRLFWK_")}
    # Kubernetes gives each pod such variables for a Service whose name starts with ctrlfwk.
    services = [each.removesuffix("SERVICE_HOST") for each in names if each.endswith("_SERVICE_HOST")]
    others = ("CTRLFWK_KUBERNETES_VERSION", *(each + part for each in services for part in ("SERVICE_", "PORT")))
    for variable, name in names.items():
        if variables[variable] and name not in Settings.model_fields and not variable.startswith(others):
            close = " or ".join(f"CTRLFWK_{each.upper()}" for each in get_close_matches(name, Settings.model_fields))
            cure = f"Did you mean {close}?" if close else "See `ctrlfwk run --help`, or give your own another prefix."
            raise UsageError(f"No setting has the variable {variable}. {cure}")
    return {variable: name for variable, name in names.items() if name in Settings.model_fields}


def _describe(error: ValidationError) -> str:
    problem = error.errors(include_url=False)[0]
    name = str(problem["loc"][0]) if problem["loc"] else "leader_election_*"
    if problem["type"] == "extra_forbidden":
        return f"There is no setting {name!r}. Use one of: {', '.join(Settings.model_fields)}."
    cause = " ".join(problem["msg"].removeprefix("Value error, ").split())
    return f"Bad value for --{name.replace('_', '-')} or CTRLFWK_{name.upper()}: {cause}."


def configuration_name(operator: str, namespace: str) -> str:
    """The default of `webhook_configuration`. Two installations of one operator must not share it."""
    return child_name(operator, f".{namespace}.ctrlfwk.com")
