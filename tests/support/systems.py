"""An outside system in memory, with a provider for each identity."""

import itertools
from collections import Counter

from pydantic import SecretStr

from ctrlfwk import OutsideObject, Provider


class Account(OutsideObject):
    quota: int | None = None
    password: SecretStr | None = None


class System:
    def __init__(self):
        self.rows = {}
        """By ID, each with its name, mark, token, quota and password."""
        self.calls = Counter()
        self.faults = {}
        """By verb: what to raise, or a function to call, before the call. `after create` comes after one."""
        self._ids = itertools.count(1)

    def names(self):
        return sorted(row["name"] for row in self.rows.values())

    def row(self, name):
        (found,) = (row for row in self.rows.values() if row["name"] == name)
        return found

    def add(self, name, id=None, **fields):
        self.rows[id or name] = {"name": name, "mark": None, "token": None, "quota": None, "password": None} | fields

    def meet(self, point, ref):
        self.calls[point] += 1
        if isinstance(fault := self.faults.get(point), BaseException):
            raise fault
        return fault and fault(ref)


class Accounts(Provider[Account]):
    holds_data = False
    rate = 1000

    def __init__(self, system, **attributes):
        self.system = system
        vars(self).update(attributes)

    async def read(self, ctx, ref):
        if self.system.meet("read", ref) == "hidden":
            return None
        for id, row in self.system.rows.items():
            if id == ref.id or (ref.id is None and row["mark"] == ref.mark):
                return Account(id=id, mark=row["mark"], quota=row["quota"])
        return None

    async def create(self, ctx, ref, desired):
        self.system.meet("create", ref)
        rows, id = self.system.rows, ref.id
        if id in rows:
            raise FileExistsError(id)
        if self.identity == "token":
            id = next((id for id, row in rows.items() if row["token"] == ref.token), None)
        if id not in rows:
            self.system.add(ref.name, id := id or f"id-{next(self.system._ids):08}", token=ref.token)
            self._write(rows[id], ref, desired)
        self.system.meet("after create", ref)
        return Account(id=id)

    async def update(self, ctx, ref, desired, live):
        self.system.meet("update", ref)
        self._write(self.system.rows[ref.id], ref, desired)

    async def delete(self, ctx, ref):
        self.system.meet("delete", ref)
        del self.system.rows[ref.id]

    def _write(self, row, ref, desired):
        row["mark"] = ref.mark if self.has_marks else None
        row["quota"] = row["quota"] if desired.quota is None else desired.quota
        row["password"] = desired.password.get_secret_value() if desired.password else row["password"]
