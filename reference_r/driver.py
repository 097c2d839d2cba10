"""Call R functions through rpy2 for a parent process: one line of JSON in, one line out.

This runs in R's own Python, so it imports nothing but rpy2 and the standard library.
"""

import base64
import json
import math
import os
import sys
import threading
from pathlib import Path
from queue import SimpleQueue

# R prints to standard output, so replies go through a private copy of it.
replies = os.fdopen(os.dup(1), "w", encoding="ascii")
os.dup2(2, 1)

import rpy2.rinterface as ri  # noqa: E402
from rpy2.rinterface_lib import embedded  # noqa: E402


def to_r(value):
    if value is None:
        return ri.NULL
    if isinstance(value, dict) and "$doubles" in value:
        raw = base64.b64decode(value["$doubles"])
        vector = ri.FloatSexpVector.from_memoryview(memoryview(raw).cast("d")) if raw else ri.FloatSexpVector([])
        return ri.baseenv["array"](vector, to_r(value["dim"])) if len(value["dim"]) > 1 else vector
    if isinstance(value, dict):
        named = ri.ListSexpVector([to_r(item) for item in value.values()])
        return ri.baseenv["names<-"](named, ri.StrSexpVector(list(value)))
    items = value if isinstance(value, list) else [value]
    for kind, vector in ((bool, ri.BoolSexpVector), (str, ri.StrSexpVector), ((int, float), ri.FloatSexpVector)):
        if items and all(isinstance(item, kind) for item in items):
            return vector(items)
    return ri.ListSexpVector([to_r(item) for item in items])


def from_r(value):
    """Named lists become dicts, and every vector a list with None for NA."""
    if value.typeof == ri.RTYPES.NILSXP:
        return None
    if value.typeof == ri.RTYPES.VECSXP:
        items, names = [from_r(item) for item in value], ri.baseenv["names"](value)
        return items if names.typeof == ri.RTYPES.NILSXP else dict(zip(names, items, strict=True))
    if value.typeof == ri.RTYPES.STRSXP:
        return [None if item is ri.NA_Character else item for item in value]
    numbers = ri.baseenv["as.double"](value)
    return [None if math.isnan(item) else item for item in numbers.memoryview().tolist()] if len(numbers) else []


def listen(requests):
    """Input closes when the parent ends, however it ends. R must then stop too, even in the middle of a fit."""
    for line in sys.stdin:
        requests.put(line)
    os._exit(0)


def main():
    requests = SimpleQueue()
    threading.Thread(target=listen, args=[requests], daemon=True).start()
    embedded.set_initoptions(("pyport", "--vanilla", "--no-echo"))
    ri.initr()
    ri.baseenv["sys.source"](str(Path(__file__).with_name("common.R")), ri.globalenv)
    while True:
        request = json.loads(requests.get())
        reply = ri.globalenv["serve"](request["script"], request["function"], to_r(request["arguments"]))
        print(json.dumps(from_r(reply)), file=replies, flush=True)


main()
