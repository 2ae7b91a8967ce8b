"""The release between: it serves both versions."""

from ctrlfwk import Conversion
from tests.support.releases.current import Card, CardReconciler, CardSpec, Greeting
from tests.support.releases.first import OldCard, OldSpec

__all__ = ["CardConversion", "CardReconciler"]


class CardConversion(Conversion[OldCard, Card]):
    def up(self, old):
        return Card(spec=CardSpec(greeting=Greeting(text=old.spec.text)))

    def down(self, new):
        return OldCard(spec=OldSpec(text=new.spec.greeting.text))
