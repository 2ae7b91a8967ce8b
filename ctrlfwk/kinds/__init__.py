"""A model for every stable built-in kind and each of its parts: `from ctrlfwk.kinds import Deployment, Container`.

Classes have the names that the Kubernetes API reference gives them, and a group's classes are loaded on first use.
There are no `*List` classes, because listing gives a Python list.

Fields are snake_case (`host_ipc`, `cluster_ips`), with an underscore after a name that Python or pydantic has taken
(`from_`, `schema_`). All are optional, so an object can hold just the fields that you want to own. A quantity takes
a `str`, an `int` or a `float`; a time needs a time zone; binary data is plain `bytes`.

A kind with two stable versions has the newer one: `HorizontalPodAutoscaler` is `autoscaling/v2`. Where groups share
a name, a whole kind keeps it ahead of a part, then the more widely used one, and the other gets its group as a prefix:

| Plain name | Belongs to | The others |
|---|---|---|
| `Event`, `EventSeries` | core | `EventsEvent`, `EventsEventSeries` |
| `EndpointPort` | core | `DiscoveryEndpointPort` |
| `ResourceClaim` | resource | `CoreResourceClaim` |
| `TokenRequest` | authentication | `StorageTokenRequest` |
| `Subject` | rbac | `FlowcontrolSubject` |
| `ServiceReference` | admissionregistration | `ApiextensionsServiceReference`, `ApiregistrationServiceReference` |
| `WebhookClientConfig` | admissionregistration | `ApiextensionsWebhookClientConfig` |
| `Condition` | your custom resources, in `ctrlfwk` | `MetaCondition` |
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctrlfwk.kinds._everything import *  # noqa: F403
else:  # A type checker that saw __getattr__ would accept any misspelt name.
    from ctrlfwk.kinds._index import MODULES as _MODULES

    __all__ = list(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        model = globals()[name] = getattr(_import_module(_MODULES[name]), name)
        return model

    def __dir__():
        return __all__
