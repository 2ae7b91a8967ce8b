"""Writes one key after another through the Service `cache`, and prints each that was acknowledged, with the time."""

import itertools
import os
import time

import redis

client = redis.Redis(os.environ["CACHE_SERVICE_HOST"], password=os.environ["PASSWORD"], socket_timeout=1)
for number in itertools.count():
    try:
        client.set(number, "written")
        print(number, time.monotonic(), flush=True)
    except redis.RedisError:
        client.connection_pool.disconnect()  # It may still lead to the old primary.
    time.sleep(0.005)
