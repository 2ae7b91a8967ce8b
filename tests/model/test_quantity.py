from decimal import Decimal

import pytest

from ctrlfwk import parse_quantity
from ctrlfwk.kinds import ResourceQuota, ResourceQuotaSpec

AMOUNTS = {"500m": "0.5", ".5": "0.5", 0.1: "0.1", 2: "2", "+3k": "3000", "1.5Gi": 3 * 2**29, "2Ei": 2**61}
AMOUNTS |= {"1E": 10**18, "1E3": 1000, "12e-3": "0.012", "250000000n": "0.25", "5000u": "0.005", "0": 0}


def test_a_quantity_is_read_exactly_and_as_the_server_reads_it(kube):
    for quantity, amount in AMOUNTS.items():
        assert parse_quantity(quantity) == Decimal(amount)
        stored = kube.apply(ResourceQuota(spec=ResourceQuotaSpec(hard={"cpu": quantity})), "quota")
        assert parse_quantity(stored.spec.hard["cpu"]) == Decimal(amount)


@pytest.mark.parametrize("bad", ["", "1GB", "1K", "1 Gi", "Gi", "1e", "1e" + "9" * 30, None, True, float("nan")])
def test_what_is_no_quantity_is_refused(bad):
    with pytest.raises(ValueError, match="is no quantity; use a form like"):
        parse_quantity(bad)
