"""Version 1 with another name for its reconciler."""

from tests.support.shop import v1


class ShopReconciler(v1.ShopReconciler):
    name = "keeper"
