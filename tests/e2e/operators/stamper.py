"""A webhook on every Pod: the kind with which an operator can lock its own pods out."""

from ctrlfwk import Webhook
from ctrlfwk.kinds import Pod


class Stamper(Webhook[Pod]):
    def mutate(self, request):
        request.object.metadata.labels["stamped"] = "yes"
