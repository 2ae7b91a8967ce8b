"""Models of other projects' kinds."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

import pytest
from pydantic import Field, ValidationError, field_validator

from ctrlfwk import CustomResource, Model, Status, Unstructured, UsageError
from ctrlfwk._model.model import Base64
from ctrlfwk._model.objects.custom_resource import is_foreign
from ctrlfwk.kinds import Secret


class Usage(StrEnum):
    SERVER = "server"


class Key(Model):
    algorithm: Literal["RSA"] = "RSA"
    size: Annotated[int, Field(le=4096)] | None = None
    made_at: datetime | None = None
    parts: list[Base64] | None = None


class CertificateSpec(Model):
    secret_name: str
    private_key: Key | None = None
    spare_keys: dict[str, list[Key]] | None = None
    usages: list[Usage] | None = None
    issuer_url: int | None = Field(default=None, alias="issuerURL")

    @field_validator("secret_name")
    @classmethod
    def _is_not_reserved(cls, name):
        assert name != "reserved"
        return name


class Certificate(CustomResource, group="certs.example.org", version="v1", external=True):
    spec: CertificateSpec


def test_values_that_the_model_does_not_know_are_kept_and_their_neighbours_stay_typed():
    key = {"algorithm": "Ed25519", "size": 8192, "madeAt": "2024-01-02T03:04:05Z", "new": [1], "parts": ["aGk=", "?"]}
    spec = {
        "secretName": "a",
        "privateKey": key,
        "spareKeys": {"b": [key]},
        "usages": ["server", "x"],
        "issuerURL": "u",
    }
    read = Certificate.from_wire({"spec": spec, "other": 1})
    assert (read.to_wire()["spec"], read.to_wire()["other"]) == (spec, 1)
    assert (type(read), type(read.spec), type(read.spec.private_key)) == (Certificate, CertificateSpec, Key)
    assert read.spec.spare_keys["b"][0].made_at.year == 2024 and read.spec.usages[0] is Usage.SERVER
    assert read.model_copy(deep=True) == read


def test_the_same_values_are_refused_in_code_and_in_a_kind_of_our_own():
    class Ours(CustomResource, group="example.com", version="v1"):
        spec: CertificateSpec

    spec = {"secretName": "a", "usages": ["x"]}
    for make in (lambda: Certificate(spec=spec), lambda: Ours.from_wire({"spec": spec})):
        with pytest.raises(ValidationError, match="usages"):
            make()


@pytest.mark.parametrize("spec", [{}, {"secretName": "reserved"}])
def test_a_missing_field_or_the_authors_validator_still_refuses_with_the_whole_path(spec):
    with pytest.raises(ValidationError, match=r"spec\.secretName"):
        Certificate.from_wire({"spec": spec | {"usages": ["x"]}})


def test_there_is_no_status_until_one_is_written_and_any_conditions_are_read():
    new = Certificate(spec=CertificateSpec(secret_name="a"))
    assert new.status is None and "status" not in new.to_wire()
    conditions = [{"type": "Ready", "status": "Degraded"}, {"phase": "Old"}]
    read = Certificate.from_wire(new.to_wire() | {"status": {"conditions": conditions}})
    assert read.status.get_condition("Ready").status == "Degraded"
    assert read.to_wire()["status"]["conditions"][1]["phase"] == "Old"


def test_only_an_external_kind_may_have_any_model_as_its_status():
    class Issued(Model):
        serial: str

    class Needy(Status):
        serial: str

    for status in (Issued, Issued | None, Needy | None):

        class Theirs(CustomResource[status], group="example.org", version="v1", external=True):
            pass

        assert Theirs.from_wire({}).status is None
        assert Theirs.from_wire({"status": {"serial": "1"}}).status.serial == "1"
        with pytest.raises(UsageError, match="not a Status"):

            class Ours(CustomResource[status], group="example.com", version="v1"):
                pass


def test_built_in_unstructured_and_external_kinds_are_foreign_and_so_is_another_version_of_one():
    class Older(Certificate, group="certs.example.org", version="v1beta1", kind="Certificate"):
        pass

    class Ours(CustomResource, group="example.com", version="v1"):
        pass

    assert all(map(is_foreign, (Secret, Unstructured, Certificate, Older))) and not is_foreign(Ours)
