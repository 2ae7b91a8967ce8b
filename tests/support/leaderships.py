"""A leadership that a test steers."""

import asyncio


class Names:
    """Serves the objects of these names."""

    def __init__(self, *names):
        self.names, self.story, self.changed = set(names), [], None

    async def run(self, changed):
        self.changed = changed
        try:
            await asyncio.Event().wait()
        finally:
            self.story.append("run ended")

    def serves(self, gvk, key):
        return key.name in self.names

    def set(self, kube, *names):
        kube.wait_until(lambda: self.changed)
        self.names = set(names)
        kube._cluster.call(self.changed())
