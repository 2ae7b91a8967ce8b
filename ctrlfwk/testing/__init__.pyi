"""The public names. `__init__.py` reads this list, and loads each on first use."""

from ._crash_point import crash_point
from ._harness.operator import Operator
from ._harness.traffic import Call
from ._kube import Kube
from ._round_trip import check_round_trip

__all__ = ["Call", "Kube", "Operator", "check_round_trip", "crash_point"]
