"""The bodies of a kind with very many objects are compressed, and come back as they were."""

import random

import orjson

from ctrlfwk._runtime.cache.packing import MANY, Packer, unpack


def test_every_body_comes_back_whole_whatever_its_size_and_its_sample():
    packer, rng = Packer(), random.Random(0)
    bodies = [rng.randbytes(rng.choice([1, 20, 900])) * rng.choice([1, 3, 50]) for _ in range(1000)]
    assert [unpack(each) for each in [packer.pack(body, MANY + 1) for body in bodies]] == bodies


def test_objects_that_are_alike_shrink_to_what_sets_them_apart_but_only_where_they_are_many():
    packer, common = Packer(), random.Random(0).randbytes(400).hex()
    bodies = [orjson.dumps({"name": f"w-{number}", "spec": common}) for number in range(600)]
    assert all(packer.pack(body, MANY) is body for body in bodies)
    packed = [packer.pack(body, MANY + 1) for body in bodies]
    assert sum(map(len, {part for each in packed for part in each})) < sum(map(len, bodies)) / 10
