"""Which shard a scope falls in, and which replica should serve it. Each replica works this out alone, and all agree."""

import hashlib
from collections.abc import Collection, Sequence


def shard_of(scope: str, shards: int) -> int:
    """This must never change: two releases that run side by side would serve one scope under two Leases."""
    return int.from_bytes(hashlib.sha256(scope.encode(errors="surrogatepass")).digest()[:8], "big") % shards


def share(holders: Sequence[str], members: Collection[str]) -> list[str]:
    """Who should hold each shard, given who does: even shares, reached in the fewest moves.

    The answer stays the same while it is carried out, so replicas that look at different moments do not fight.
    """
    held: dict[str, list[int]] = {member: [] for member in sorted(members)}
    if not held:
        return [""] * len(holders)
    for shard, holder in enumerate(holders):
        if holder in held:
            held[holder].append(shard)
    least, spare = divmod(len(holders), len(held))
    larger = set(sorted(held, key=lambda member: len(held[member]) <= least)[:spare])
    quotas = {member: least + (member in larger) for member in held}
    kept = {shard: member for member, shards in held.items() for shard in shards[: quotas[member]]}
    takers = (member for member, shards in held.items() for _ in range(quotas[member] - len(shards)))
    return [kept[shard] if shard in kept else next(takers) for shard in range(len(holders))]
