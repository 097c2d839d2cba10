"""Hold R for a parent process, and pass on its requests: `driver.py FOLDER [RSCRIPT OPTION...]`.

R is embedded by rpy2, or else run by the Rscript given. Each message is its length in eight bytes, and then what
`transport.R` reads or writes. This may run in R's own Python, so it imports nothing of pyport.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path
from queue import SimpleQueue

HERE = Path(__file__).parent
FOLDER = Path(sys.argv[1])  # Private, and also R's temporary folder.


def leave():
    """End R and all that it started, even in the middle of a fit. The parent made this process a group's leader."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    if os.name == "nt":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(os.getpid())], capture_output=True)
    elif os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def through_rpy2():
    import rpy2.rinterface as ri
    from rpy2.rinterface_lib import embedded

    embedded.set_initoptions(("pyport", "--vanilla", "--no-echo"))
    ri.initr()
    for name in ("transport.R", "common.R"):
        ri.baseenv["sys.source"](str(HERE / name), ri.globalenv)

    def answer(request):
        reply = ri.globalenv["answer_request"](ri.ByteSexpVector.from_memoryview(memoryview(request)))
        # rpy2 copies integers in bulk, but bytes only one by one.
        words = ri.baseenv["readBin"](ri.baseenv["c"](reply, ri.baseenv["raw"](3)), "integer", (len(reply) + 3) // 4)
        return words.memoryview().tobytes()[: len(reply)]

    return answer


def through_rscript(command):
    r = subprocess.Popen([*command, HERE / "transport.R", HERE / "common.R", FOLDER], stdin=subprocess.PIPE, bufsize=0)

    def leave_with_r():
        r.wait()
        leave()

    def answer(request):
        (FOLDER / "request").write_bytes(request)
        r.stdin.write(b"\n")
        while not (FOLDER / "reply").exists():  # R's output is no signal, since any package can write to it.
            time.sleep(0.003)
        reply = (FOLDER / "reply").read_bytes()
        (FOLDER / "reply").unlink()
        return reply

    threading.Thread(target=leave_with_r, daemon=True).start()
    return answer


def listen(requests):
    """Input closes when the parent ends, however it ends."""
    while header := sys.stdin.buffer.read(8):
        requests.put(sys.stdin.buffer.read(int.from_bytes(header, "big")))
    leave()


def main():
    replies = os.fdopen(os.dup(1), "wb")  # R prints to standard output, so replies go through a private copy of it.
    os.dup2(2, 1)
    requests = SimpleQueue()
    threading.Thread(target=listen, args=[requests], daemon=True).start()
    answer = through_rscript(sys.argv[2:]) if sys.argv[2:] else through_rpy2()
    while True:
        reply = answer(requests.get())
        replies.write(len(reply).to_bytes(8, "big"))
        replies.write(reply)
        replies.flush()


try:
    main()
except Exception:
    traceback.print_exc()
    leave()
