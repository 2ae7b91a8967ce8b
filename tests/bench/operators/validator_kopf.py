"""The same validation in kopf: `python validator_kopf.py PORT CERT_DIR`."""

import logging
import sys

import kopf
import uvloop


@kopf.on.startup()
def configure(settings, **_):
    files = {"certfile": f"{sys.argv[2]}/tls.crt", "pkeyfile": f"{sys.argv[2]}/tls.key"}
    settings.admission.server = kopf.WebhookServer(addr="127.0.0.1", port=int(sys.argv[1]), **files)
    settings.posting.enabled = False


@kopf.on.validate("samples.ctrlfwk.com", "widgets")
async def validate(spec, **_):
    if spec["secretRef"]["name"] == "forbidden":
        raise kopf.AdmissionError("forbidden")


@kopf.on.validate("samples.ctrlfwk.com", "widgets")
def threaded(spec, **_):
    if spec["secretRef"]["name"] == "forbidden":
        raise kopf.AdmissionError("forbidden")


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    uvloop.run(kopf.operator(clusterwide=True, standalone=True))
