"""What the login leaves unloaded must still work for an author who uses kr8s."""

import subprocess
import sys

PROGRAM = """
import asyncio, sys
from ctrlfwk._client.auth.login import Login

async def main():
    login = Login(sys.argv[1])
    await login.credentials()
    print([name for name in ("cryptography.x509", "httpx_ws", "jsonpath") if name in sys.modules])
    import kr8s.asyncio
    api = await login.kr8s_api()
    print([each.name async for each in api.get("namespaces", "default")])
    try:
        await (await kr8s.asyncio.objects.Secret("absent", api=api)).patch({})
    except (kr8s.NotFoundError, kr8s.ServerError):
        print("refused")
    import httpx
    from cryptography import x509
    inside = sys.modules["kr8s._api"]
    print(inside.httpx.Client is httpx.Client, inside.x509.Name is x509.Name, type(httpx).__name__)
    await login.close()

asyncio.run(main())
"""


def test_kr8ss_own_libraries_load_only_when_it_is_used(embedded):
    done = subprocess.run([sys.executable, "-c", PROGRAM, embedded.kubeconfig], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "['default']", "refused", "True True module"], done.stderr
