"""A certificate authority, and when the operator replaces its own. It does no I/O, and is told the time."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

LIFETIME = timedelta(days=365)
_RENEW_BEFORE = LIFETIME / 3
# Certificates are dated back by this much, for an API server whose clock is behind.
_CLOCK_SKEW = timedelta(hours=1)
# A new authority signs nothing until every replica has seen it, so that none puts the old bundle back afterwards.
_SETTLING = timedelta(seconds=30)
# The old one is trusted until every replica has long stopped using it.
_OVERLAP = timedelta(minutes=10)


@dataclass(frozen=True)
class Authority:
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey = field(repr=False, compare=False)

    @classmethod
    def create(cls, now: datetime) -> Self:
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name.from_rfc4514_string(f"CN=ctrlfwk authority {x509.random_serial_number() % 2**32:08x}")
        usage = x509.KeyUsage(
            digital_signature=False,
            content_commitment=False,
            key_encipherment=False,
            data_encipherment=False,
            key_agreement=False,
            key_cert_sign=True,
            crl_sign=True,
            encipher_only=False,
            decipher_only=False,
        )
        builder = (
            _builder(name, name, key, now - _CLOCK_SKEW, now + LIFETIME)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(usage, critical=True)
        )
        return cls(builder.sign(key, hashes.SHA256()), key)

    @classmethod
    def from_pem(cls, certificate: bytes, key: bytes) -> Self:
        """Raises `ValueError`, or `TypeError` for a key that is encrypted."""
        public, private = x509.load_pem_x509_certificate(certificate), serialization.load_pem_private_key(key, None)
        if not isinstance(private, ec.EllipticCurvePrivateKey) or private.public_key() != public.public_key():
            raise ValueError("the key is not the certificate's")
        return cls(public, private)

    def to_pem(self) -> tuple[bytes, bytes]:
        """The certificate and the key."""
        return _pem(self.certificate, self.key)

    def issue(self, *hosts: str) -> tuple[bytes, bytes]:
        """A serving certificate for these names and addresses, and its key. It lasts as long as this authority."""
        key, own = ec.generate_private_key(ec.SECP256R1()), self.certificate
        name = x509.Name.from_rfc4514_string("CN=ctrlfwk server")
        builder = (
            _builder(name, own.subject, key, own.not_valid_before_utc, own.not_valid_after_utc)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key()), critical=False)
            .add_extension(x509.SubjectAlternativeName(map(_host_name, hosts)), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        return _pem(builder.sign(self.key, hashes.SHA256()), key)

    def age(self, now: datetime) -> timedelta:
        return now - self.certificate.not_valid_before_utc - _CLOCK_SKEW

    def time_left(self, now: datetime) -> timedelta:
        return self.certificate.not_valid_after_utc - now


class Authorities(NamedTuple):
    """What the API server is to trust."""

    current: Authority
    previous: Authority | None = None

    @property
    def bundle(self) -> bytes:
        return b"".join(each.certificate.public_bytes(serialization.Encoding.PEM) for each in self if each)


def renew(stored: Authorities | None, in_use: Authority | None, now: datetime) -> Authorities:
    """What should be stored. If the Secret was deleted, the authority in use stays trusted during the change."""
    if stored is None or stored.current.time_left(now) < _RENEW_BEFORE:
        previous = stored.current if stored else in_use
        return Authorities(Authority.create(now), previous if previous and previous.time_left(now) > _OVERLAP else None)
    if in_use == stored.current and stored.current.age(now) > _OVERLAP:
        return Authorities(stored.current)
    return stored


def choose_signer(stored: Authorities, in_use: Authority | None, now: datetime, *, is_trusted: bool) -> Authority:
    """`is_trusted` says that every configuration was found with just this bundle."""
    if stored.previous is None or in_use == stored.current or (is_trusted and stored.current.age(now) > _SETTLING):
        return stored.current
    return stored.previous


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, start: datetime, end: datetime
) -> x509.CertificateBuilder:
    builder = x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
    identifier = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
    return builder.not_valid_before(start).not_valid_after(end).add_extension(identifier, critical=False)


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _pem(certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> tuple[bytes, bytes]:
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem), private
