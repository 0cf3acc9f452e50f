"""Our scanners of decimals and JSON against libraries: python -m benchmarks.parsers

It needs msgspec, pysimdjson and fastnumbers. Each parser turns a text into NumPy arrays, in a process of its own.
"""

import os
import re
import time
from functools import partial
from pathlib import Path

import fastnumbers
import msgspec
import numpy as np
import orjson
import simdjson

from cumulant.formats import json_text, text

COUNT = 2_000_000


def with_simdjson(data):
    return np.frombuffer(simdjson.Parser().parse(data)["unary"].as_buffer(of_type="d"))


def rewritten_for_simdjson(data):
    return with_simdjson(b'{"unary":[%b]}' % data.replace(b" ", b","))


DECIMALS = {
    "ours": text.scan,
    "numpy.fromstring": partial(np.fromstring, sep=" "),
    "numpy.loadtxt": lambda data: np.loadtxt([data]),
    "fastnumbers": lambda data: fastnumbers.try_array(data.split()),
    "pysimdjson": rewritten_for_simdjson,
}
JSON = {
    "ours": lambda data: json_text.parse_json(data)["unary"],
    "orjson": lambda data: np.array(orjson.loads(data)["unary"]),
    "msgspec": lambda data: np.array(msgspec.json.decode(data, type=dict[str, list[list[float]]])["unary"]),
    "pysimdjson": with_simdjson,
}


def megabytes(name):
    return int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name, parse, data, expected):
    if child := os.fork():
        os.waitpid(child, 0)
        return
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, began = megabytes("VmRSS"), time.process_time()
    numbers = parse(data)
    seconds, peak = time.process_time() - began, megabytes("VmHWM") - before
    print(f"  {name:18}{seconds:7.3f} s{peak:7.0f} MB  same: {np.array_equal(numbers.ravel(), expected)}", flush=True)
    os._exit(0)


def main():
    text.scan(b"1")
    json_text.parse_json(orjson.dumps({"unary": [0.5] * 100_000}))
    for digits in (3, 17):
        numbers = np.random.default_rng(0).random(COUNT).round(digits)
        write = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)
        texts = write(numbers)[1:-1].replace(b",", b" "), write({"unary": numbers.reshape(-1, 2)})
        for kind, parsers, data in zip(("decimals", "JSON"), (DECIMALS, JSON), texts, strict=True):
            print(f"{kind} of {digits} digits, {len(data) / 2**20:.0f} MB", flush=True)
            for name, parse in parsers.items():
                measure(name, parse, data, numbers)


if __name__ == "__main__":
    main()
