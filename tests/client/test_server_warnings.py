from loguru import logger

from ctrlfwk import Step
from ctrlfwk._client.api import ServerWarnings
from ctrlfwk.kinds import PodTemplate, Secret
from tests.support.gadgets import gadget, reconciler


class Lines(list):
    def warning(self, _, text):
        self.append(text)


def test_headers_that_a_proxy_has_joined_are_taken_apart_and_unquoted():
    warnings = ServerWarnings(lines := Lines())
    warnings.log(r'299 - "field \"é\", too", 199 cache "not the server", 299 - "second"'.encode())
    warnings.log(b'299 - "second"')
    assert lines == ['field "é", too', "second"]


def test_each_warning_of_a_reply_is_logged_once_and_without_a_secrets_value(kube):
    async def apply(ctx):
        password = (await ctx.client.get(Secret, "it")).text("password")
        # The server warns of each variable that is given twice, by name.
        env = [{"name": name} for name in ("TWICE", "TWICE", password, password)]
        await ctx.client.patch(template, {"template": {"spec": {"containers": [{**container, "env": env}]}}})

    container = {"name": "a", "image": "a"}
    template = kube.apply(PodTemplate.from_wire({"template": {"spec": {"containers": [container]}}}), "it")
    kube.apply(Secret(string_data={"password": "hunter2hunter2"}), "it")
    sink = logger.add((lines := []).append, level="WARNING")  # An author's own sink, which masks nothing.
    try:
        operator = kube.run(reconciler(steps=lambda _: [Step("apply", apply)]))
        for name in "ab":
            kube.wait_for_ready(gadget(kube, name))
    finally:
        logger.remove(sink)
    assert sum("podtemplates" in str(call) for call in operator.writes) >= 2
    assert [line.split('"')[1] for line in lines if "The API server warns" in line] == ["TWICE", "***"]
