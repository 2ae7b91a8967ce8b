"""The same validation as a bare aiohttp handler: `python validator_floor.py PORT CERT_DIR`."""

import ssl
import sys

from aiohttp import web


async def validate(request: web.Request) -> web.Response:
    review = (await request.json())["request"]
    response = {"uid": review["uid"], "allowed": review["object"]["spec"]["secretRef"]["name"] != "forbidden"}
    return web.json_response({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})


if __name__ == "__main__":
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(f"{sys.argv[2]}/tls.crt", f"{sys.argv[2]}/tls.key")
    app = web.Application()
    app.router.add_post("/validate", validate)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), ssl_context=tls, access_log=None)
