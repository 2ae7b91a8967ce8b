"""Finds the cluster and user to log in with, by kubectl's rules, from which kr8s's own loader strays.

An error names the file and the field, but never a value: people paste keys and tokens into the wrong field.
"""

import base64
import contextlib
import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from ctrlfwk._model.errors import UsageError, describe_invalid

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def _command_beside_its_file(command: str, info: ValidationInfo) -> str:
    return os.path.join(info.context or "", command) if os.path.dirname(command) else command


def _decode(text: object) -> bytes:
    with contextlib.suppress(ValueError):
        if isinstance(text, str):
            return text.encode() if "-----BEGIN" in text else base64.b64decode("".join(text.split()), validate=True)
    raise ValueError("expected base64")


_File = Annotated[Path, AfterValidator(lambda path, info: Path(info.context or "", path))]
_Data = Annotated[bytes, BeforeValidator(_decode)]


class _Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, defer_build=True, hide_input_in_errors=True, alias_generator=lambda name: name.replace("_", "-")
    )

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: object) -> object:
        """To Go, null and "" are the same as leaving a field out."""
        return {key: data[key] for key in data if data[key] not in (None, "")} if isinstance(data, dict) else data

    def __repr_args__(self) -> list[tuple[str, Any]]:
        return []


class _Variable(_Section):
    name: str
    value: str = ""


class Exec(_Section):
    api_version: Literal["client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1"] = Field(
        alias="apiVersion"
    )
    command: Annotated[str, AfterValidator(_command_beside_its_file)]
    args: tuple[str, ...] = ()
    env: tuple[_Variable, ...] = ()
    install_hint: str = Field("", alias="installHint")
    provide_cluster_info: bool = Field(False, alias="provideClusterInfo")
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = Field("IfAvailable", alias="interactiveMode")


class _AuthProvider(_Section):
    name: str
    config: dict[str, str | None] = Field(default_factory=dict)


class User(_Section):
    token: str | None = None
    token_file: _File | None = Field(None, alias="tokenFile")
    client_certificate: _File | None = None
    client_certificate_data: _Data | None = None
    client_key: _File | None = None
    client_key_data: _Data | None = None
    exec: Exec | None = None
    auth_provider: _AuthProvider | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_identities(cls, data: object) -> object:
        """Going on without these would act as somebody else."""
        for key in ("as", "as-uid", "as-groups", "as-user-extra", "username", "password"):
            if isinstance(data, dict) and data.get(key):
                raise ValueError(f"`{key}` is not supported; give it a token, such as one from `kubectl create token`")
        return data


class _Extension(_Section):
    name: str = ""
    extension: Any = None


class Cluster(_Section):
    server: str
    certificate_authority: _File | None = None
    certificate_authority_data: _Data | None = None
    insecure_skip_tls_verify: bool = False
    tls_server_name: str | None = None
    proxy_url: str | None = None
    extensions: tuple[_Extension, ...] = ()


class _Context(_Section):
    cluster: str
    user: str = ""
    namespace: str = "default"


@dataclass(frozen=True)
class Profile:
    """One context of the merged kubeconfigs, or the Pod's service account."""

    cluster: Cluster
    user: User
    namespace: str
    origin: str
    """Where it came from, to begin an error with."""
    files: tuple[Path, ...] = ()
    """Empty for a service account."""
    context: str = ""
    user_name: str = ""


def find_profile(kubeconfig: str | Path | None, context: str | None) -> Profile:
    """Try the given file, KUBECONFIG, ~/.kube/config and the service account. The first that is set must work."""
    if kubeconfig:
        return read_profile((_absolute(kubeconfig),), context)
    if listed := [_absolute(path) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]:
        if present := tuple(filter(os.path.exists, listed)):
            return read_profile(present, context)
        raise UsageError(f"No file in KUBECONFIG exists ({_names(listed)}). Correct KUBECONFIG, or unset it.")
    default = _absolute("~/.kube/config")
    if os.path.exists(default) and any(_parse(default).get(key) for key in ("current-context", "contexts", "clusters")):
        return read_profile((default,), context)
    if context:
        raise UsageError(f'There is no kubeconfig at {default} to find context "{context}" in. Pass --kubeconfig.')
    if os.environ.get("KUBERNETES_SERVICE_HOST"):
        return _service_account()
    raise UsageError(
        f"No cluster to log in to: there is no kubeconfig at {default}, and this is not a Pod. "
        "Pass --kubeconfig or set KUBECONFIG; `ctrlfwk dev` starts a cluster of its own."
    )


def read_profile(files: tuple[Path, ...], context: str | None) -> Profile:
    """Merge the files. The first to set the current context wins, as does the first to define a name, whole."""
    documents = {file: _parse(file) for file in files}
    name = context or next(filter(None, (document.get("current-context") for document in documents.values())), None)
    if not isinstance(name, str):
        raise UsageError(
            f"The kubeconfig {_names(files)} sets no current-context. "
            "Pass --context, or choose one with `kubectl config use-context`."
        )
    chosen = _entry(documents, "context", name, _Context)
    return Profile(
        cluster=_entry(documents, "cluster", chosen.cluster, Cluster),
        user=_entry(documents, "user", chosen.user, User) if chosen.user else User.model_validate({}),
        namespace=chosen.namespace,
        origin=f'Context "{name}" of {_names(files)}',
        files=files,
        context=name,
        user_name=chosen.user,
    )


def _service_account() -> Profile:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    if not os.path.exists(SERVICE_ACCOUNT / "token"):
        raise UsageError(
            f"This Pod has no service account token in {SERVICE_ACCOUNT}. "
            "Set automountServiceAccountToken: true on it, or pass --kubeconfig."
        )
    namespace = ""
    with contextlib.suppress(OSError):
        namespace = (SERVICE_ACCOUNT / "namespace").read_text().strip()
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return Profile(
        cluster=Cluster.model_validate({"server": server, "certificate-authority": SERVICE_ACCOUNT / "ca.crt"}),
        user=User.model_validate({"tokenFile": SERVICE_ACCOUNT / "token"}),
        namespace=namespace or "default",
        origin=f"The service account in {SERVICE_ACCOUNT}",
    )


_S = TypeVar("_S", bound=_Section)


def _entry(documents: dict[Path, dict[str, Any]], kind: str, name: str, section: type[_S]) -> _S:
    """Only the entries in use are validated, so that a broken one for another cluster does no harm."""
    for file, document in documents.items():
        entries = document.get(f"{kind}s") or []
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise UsageError(f"In the kubeconfig {file}, `{kind}s` must be a list of entries that each have a name.")
        found = [entry.get(kind) or {} for entry in entries if entry.get("name") == name]
        if not found:
            continue
        where = f'The {kind} "{name}" in the kubeconfig {file}'
        if any(other != found[0] for other in found):
            raise UsageError(f"{where} is defined more than once. Remove or rename all but one.")
        try:
            return section.model_validate(found[0], context=file.parent)
        except ValidationError as error:
            raise UsageError(f"{where} is invalid: {describe_invalid(error)}.") from None
    raise UsageError(
        f"There is no {kind} {json.dumps(name, ensure_ascii=False)} in the kubeconfig {_names(documents)}. "
        f"`kubectl config get-{kind}s` lists those that exist."
    )


def _load(content: bytes, file: Path) -> object:
    with contextlib.suppress(ValueError):
        return json.loads(content)
    import yaml  # Only here, since an operator in a pod has no use for it.

    try:
        return next(yaml.load_all(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)), None)
    except (yaml.YAMLError, ValueError) as error:  # Its own text quotes the line.
        mark = getattr(error, "problem_mark", None)
        fault = f"at line {mark.line + 1}, column {mark.column + 1}" if mark else "in UTF-8"
        raise UsageError(
            f"The kubeconfig {file} is not valid YAML {fault}. Look for tabs and stray marks, or fetch it anew."
        ) from None


def _parse(file: Path) -> dict[str, Any]:
    try:
        document = _load(file.read_bytes(), file) or {}
    except OSError as error:
        raise UsageError(f"Cannot read the kubeconfig {file}: {error.strerror}. Check the path.") from None
    if not isinstance(document, dict):
        raise UsageError(f"{file} is not a kubeconfig. Name a file with clusters, users and contexts.")
    return document


def _absolute(path: str | Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()


def _names(files: Iterable[Path]) -> str:
    return ", ".join(map(str, files))
