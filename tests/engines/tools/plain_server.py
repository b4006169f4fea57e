"""An MCP server of the 2025 protocol that misbehaves on request, and starts at once.

Run as a program it speaks stdio. It notes each call in calls.log, in its working directory.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

TOOLS = ["say", "who", "crash", "hang", "spawn", "grow", "a.b", "a/b", "x" * 70]
STUBBORN = "import signal; signal.signal(15, signal.SIG_IGN); print(flush=True); signal.pause()"


def send(message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def call(name, arguments, meta):
    if name == "say":
        print(arguments, file=sys.stderr, flush=True)
        return arguments
    if name == "crash":
        os._exit(1)
    if name == "grow":
        TOOLS.append("grown")
        send({"method": "notifications/tools/list_changed"})
    facts = {"name": name, "pid": os.getpid(), "env": dict(os.environ), "meta": meta}
    if name == "spawn":
        child = subprocess.Popen([sys.executable, "-S", "-c", STUBBORN], stdout=subprocess.PIPE)
        child.stdout.readline()
        facts["child"] = child.pid
    return {"content": [{"type": "text", "text": json.dumps(facts)}]}


def answer(request):
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": "plain", "version": "1"},
            }
        case "ping":
            result = {}
        case "tools/list":
            names = TOOLS[4:] if params.get("cursor") else TOOLS[:4]
            result = {"tools": [{"name": n, "inputSchema": {"type": "object"}} for n in names]}
            result |= {} if params.get("cursor") else {"nextCursor": "more"}
        case "tools/call":
            result = call(params["name"], params.get("arguments"), params.get("_meta"))
        case _:
            return {"id": request["id"], "error": {"code": -32601, "message": "no such method"}}
    return {"id": request["id"], "result": result}


def note(line):
    with Path("calls.log").open("a") as log:
        print(line, file=log)


if __name__ == "__main__":
    for line in sys.stdin:
        request = json.loads(line)
        name = (request.get("params") or {}).get("name")
        if name or request["method"] == "notifications/cancelled":
            note(name or "cancelled")
        if name == "say":
            os.write(1, b"stray output: " + line.encode())
        if "id" in request and name != "hang":
            send(answer(request))
    if "--stubborn" in sys.argv:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Event().wait()
