"""Makes the keys and certificates of one cluster."""

from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ctrlfwk._webhook.tls.authority import Authority


def write_certificates(folder: Path) -> None:
    """Write ca.crt, ca.key, serving.crt, serving.key and service-account.key."""
    authority = Authority.create(datetime.now(UTC))
    serving = authority.issue("127.0.0.1", "::1", "localhost", "kubernetes.default.svc")
    for name, (certificate, key) in (("ca", authority.to_pem()), ("serving", serving)):
        (folder / f"{name}.crt").write_bytes(certificate)
        write_private(folder / f"{name}.key", key)
    # kube-apiserver takes the public half from this file too, which it cannot do for an EC key in PKCS #8.
    signing = ec.generate_private_key(ec.SECP256R1())
    pem = signing.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    write_private(folder / "service-account.key", pem)


def write_private(path: Path, content: bytes) -> None:
    path.touch(0o600)
    path.write_bytes(content)
