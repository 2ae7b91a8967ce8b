"""An operator's webhook port, called directly."""

import base64
import http.client
import json
import socket
import ssl

from ctrlfwk.kinds import Secret


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def own_authority(kube, name):
    """The PEM of the authority that an operator has made for itself."""
    return base64.b64decode(kube.get(Secret, f"{name}-webhook-ca").to_wire()["data"]["ca.crt"]).decode()


def review(wire, operation="CREATE"):
    group, _, version = wire["apiVersion"].rpartition("/")
    kind = {"group": group, "version": version, "kind": wire["kind"]}
    request = {"uid": "1", "kind": kind, "operation": operation, "object": wire}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}


class WebhookPort:
    def __init__(self, port, authority, host="127.0.0.1"):
        """It is on loopback, whatever `host` its certificate must have."""
        self._address, self._host = ("127.0.0.1", port), host
        self._tls = ssl.create_default_context(cadata=authority)

    def connect(self):
        connection = http.client.HTTPConnection(*self._address)
        connection.sock = self._tls.wrap_socket(socket.create_connection(self._address, 20), server_hostname=self._host)
        connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each body waits 40 ms for an ACK.
        return connection

    def post(self, path, body, headers=None, method="POST"):
        """The reply, with its body as `text`."""
        connection = self.connect()
        try:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {})
            reply = connection.getresponse()
            reply.text = reply.read().decode()
            return reply
        finally:
            connection.close()
