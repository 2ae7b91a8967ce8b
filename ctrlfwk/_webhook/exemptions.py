"""What the API server decides for us, in CEL: above all, which writes pass a webhook by, even while we are down.

An exemption rests on who writes, or on a write that changes nothing. What an object says, a user can forge.
"""

import orjson

from ctrlfwk._model.objects.status import RECORD_FIELD
from ctrlfwk._model.wire import Json

OPERATOR_RIGHT = ("act-as", "ctrlfwk.com", "operators")
"""A verb, a group and a resource that no server serves. The ServiceAccount that holds it cluster-wide is an operator.

A name would not do, since kustomize moves and renames the account, and follows it only in the role bindings.
"""

_HAS_RIGHT = ".group('{1}').resource('{2}').check('{0}').allowed()".format(*OPERATOR_RIGHT)
_USER, _NAMESPACE, _NAME = "request.userInfo.username", "request.?namespace.orValue('')", "request.?name.orValue('')"
_IS_OUR_KEY = "k.matches('^((dependencies|inventory|owner)[.])?ctrlfwk[.]com/')"
# The garbage collector orphans children, and the Job controller takes its finalizer from Pods.
_IS_CONTROL_PLANE = (
    f"{_USER} == 'system:kube-controller-manager' || {_USER}.startsWith('system:serviceaccount:kube-system:')"
)


def exempt_empty_updates() -> Json:
    """One that changes nothing, as a migration's does, or that only lets a deletion end."""
    new, old = _both("metadata.?finalizers", "[]")
    return _unless(
        "changes-something",
        "request.operation == 'UPDATE'",
        _is_same("object", "oldObject", "k == 'metadata'"),
        _is_same("object.metadata", "oldObject.metadata", "k in ['finalizers', 'managedFields']"),
        f"{new} == {old} || has(oldObject.metadata.deletionTimestamp) && {new}.all(f, f in {old})",
    )


def exempt_bookkeeping(user: str, *, has_record: bool) -> Json:
    """An operator's updates of finalizers, owners, and the framework's own labels, annotations and record."""
    # A Deployment's generation rises with its annotations.
    free = "k in ['annotations', 'finalizers', 'generation', 'labels', 'managedFields', 'ownerReferences']"
    return _unless(
        "is-no-bookkeeping",
        "request.operation == 'UPDATE'",
        _is_same("object", "oldObject", "k in ['metadata', 'status']" if has_record else "k == 'metadata'"),
        *([_is_same(*_both("?status", "{}"), f"k == '{RECORD_FIELD}'")] if has_record else []),
        _is_same("object.metadata", "oldObject.metadata", free),
        *(_is_same(*_both(f"metadata.?{name}", "{}"), _IS_OUR_KEY) for name in ("annotations", "labels")),
        f"{_IS_CONTROL_PLANE} || {_is_operator(user)}",
    )


def exempt_own_secret(user: str, secret: str) -> Json:
    """The operator cannot serve until it has stored its authority."""
    return _unless("is-not-our-authority", f"{_NAME} == '{secret}'", _is_operator(user))


def exempt_home(operator: str, namespace: str, label: str) -> Json:
    """The operator's namespace, or where kustomize has moved or renamed it, what its pods need in order to start.

    The authorizer alone says where the operator lives. The rest keeps it from being asked about every object.
    """
    subject, is_scale = "(object != null ? object : oldObject)", "request.?subResource.orValue('') == 'scale'"
    # A Scale has the Deployment's name, which is its account's.
    template = f"{subject}.?spec.?template.?spec.?serviceAccountName.orValue({is_scale} ? {_NAME} : '')"
    account = f"string({subject}.?spec.?serviceAccountName.orValue({template}))"
    return _unless(
        "is-not-at-home",
        f"{_NAMESPACE} != ''",
        f"{_NAMESPACE} == '{namespace}' || {is_scale} && {_NAME}.contains('{operator}') "
        f"|| {subject}.metadata.?labels[?'{label}'].orValue('') == '{operator}'",
        f"['{operator}', {account}].exists(a, a.contains('{operator}') "
        f"&& authorizer.serviceAccount(request.namespace, a){_HAS_RIGHT})",
    )


def confine_operator(operator: str) -> Json:
    """For a ValidatingAdmissionPolicy on its configurations. Free to edit those, it could tap every write there is."""
    new, old = (f"dyn({each})" for each in _both("?webhooks", "[]"))
    same_entry = _is_same("n", "o", "k == 'clientConfig'")
    same_client = _is_same("n.clientConfig", "o.clientConfig", "k == 'caBundle'")
    terms = [
        _is_same("dyn(object.metadata)", "dyn(oldObject.metadata)", "k in ['generation', 'managedFields']"),
        f"{new}.map(n, n.name) == {old}.map(o, o.name)",
        f"{new}.all(n, {old}.exists(o, n.name == o.name && {same_entry} && {same_client}))",
    ]
    # An installer may be a ServiceAccount that holds every right, made-up ones too.
    has_every_right = "authorizer" + _HAS_RIGHT.replace(OPERATOR_RIGHT[0], "anything")
    return {
        "matchConditions": [
            {"name": "is-the-operator", "expression": f"{_USER}.contains('{operator}') && {_is_operator('')}"},
            _unless("is-no-administrator", has_every_right),
        ],
        "validations": [{"expression": " && ".join(terms), "message": "The operator may change only the caBundle."}],
    }


def _is_operator(user: str) -> str:
    """`user` is for one outside the cluster, which logs in as it is told to."""
    by_right = f"{_USER}.startsWith('system:serviceaccount:') && authorizer{_HAS_RIGHT}"
    return f"{_USER} == {orjson.dumps(user).decode()} || {by_right}" if user else by_right


def _unless(name: str, *terms: str) -> Json:
    return {"name": name, "expression": "!({})".format(" && ".join(f"({term})" for term in terms))}


def _is_same(new: str, old: str, spared: str) -> str:
    """Two maps are equal, but for each key `k` that is spared."""
    return f"{new}.all(k, {spared} || k in {old} && {new}[k] == {old}[k]) && {old}.all(k, {spared} || k in {new})"


def _both(path: str, empty: str) -> tuple[str, str]:
    return f"object.{path}.orValue({empty})", f"oldObject.{path}.orValue({empty})"
