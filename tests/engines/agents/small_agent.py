"""An ACP agent that does what its prompt says, and starts at once.

A prompt's last block may be a JSON list of steps: see `Agent.step`. Any other is answered with
the JSON of what the agent knows. Arguments: --forgetful, --load, --mute, --version2.
"""

import json
import os
import subprocess
import sys
import uuid
from pathlib import Path

# It leaves the agent's session, outlives its own parent and may ignore SIGTERM.
DAEMON = """
import os, signal, sys
os.setsid()
if not os.fork():
    signal.signal(signal.SIGTERM, signal.SIG_IGN if sys.argv[1] == "stubborn" else signal.SIG_DFL)
    print(os.getpid(), flush=True)
    signal.pause()
"""
OPTIONS = [
    {"optionId": "ever", "kind": "allow_always", "name": "Always"},
    {"optionId": "yes", "kind": "allow_once", "name": "Yes"},
    {"optionId": "no", "kind": "reject_once", "name": "No"},
]


def write(line):
    sys.stdout.buffer.write(line + b"\n")
    sys.stdout.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode())


class Agent:
    def __init__(self):
        self.session = None
        self.received = []

    def read(self):
        self.received.append(json.loads(sys.stdin.readline() or sys.exit()))
        return self.received[-1]

    def update(self, kind, **fields):
        params = {"sessionId": self.session, "update": {"sessionUpdate": kind, **fields}}
        send(method="session/update", params=params)

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def request(self, method, params):
        send(id="ours", method=method, params={"sessionId": self.session, **params})
        return self.read()

    def step(self, step):
        """Returns the response's fields if the step ends the prompt."""
        match step:
            case str():
                self.say(step)
            case {"update": kind, **fields}:
                self.update(kind, **fields)
            case {"ask": call}:
                params = {"toolCall": call, "options": OPTIONS}
                answer = self.request("session/request_permission", params)
                self.say(answer.get("result", {}).get("outcome", {}).get("optionId", "nothing"))
            case {"request": method}:
                self.say(json.dumps(self.request(method, {})))
            case {"raw": line, **rest}:
                write(line.encode("latin-1") * rest.get("times", 1))
            case {"daemon": temper}:
                child = subprocess.Popen([sys.executable, "-S", "-c", DAEMON, temper], stdout=-1)
                child.wait()
                self.say(f"{int(child.stdout.readline())} ")
            case {"pid": _}:
                self.say(f"{os.getpid()} ")
            case {"wait": "cancel"}:
                self.read()
                self.say("still on its way " * 20_000)
                return {"result": {"stopReason": "cancelled"}}
            case {"wait": "a line"}:
                self.read()
            case {"wait": "for ever"}:
                while True:
                    self.read()
            case {"exit": said}:
                sys.exit(said)
            case {"end": response}:
                return response
        return None

    def prompt(self, blocks):
        text = blocks[-1]["text"]
        if text.startswith("["):
            steps = json.loads(text)
        else:
            facts = {"pid": os.getpid(), "session": self.session, "cwd": str(Path.cwd())}
            facts |= {"env": dict(os.environ), "argv": sys.argv[1:], "prompt": blocks}
            steps = [json.dumps(facts | {"received": self.received[:-1][:6]})]
        ends = filter(None, map(self.step, steps))
        return next(ends, {"result": {"stopReason": "end_turn"}})

    def answer(self, method, params):
        model = {"id": "m", "name": "Model", "category": "model", "currentValue": "usual"}
        match method:
            case "initialize":
                able = {
                    "sessionCapabilities": {"resume": {}},
                    "promptCapabilities": {"image": True},
                }
                able = {"loadSession": True} if "--load" in sys.argv else able
                able = {} if "--forgetful" in sys.argv else able
                version = 2 if "--version2" in sys.argv else 1
                return {"result": {"protocolVersion": version, "agentCapabilities": able}}
            case "session/new":
                self.session = uuid.uuid4().hex
                (Path.home() / self.session).touch()
                return {"result": {"sessionId": self.session, "configOptions": [model]}}
            case "session/resume" | "session/load":
                if not (Path.home() / params["sessionId"]).exists():
                    return {"error": {"code": -32002, "message": "Resource not found"}}
                self.session = params["sessionId"]
                if method == "session/load":
                    self.say("an old reply, replayed")
                return {"result": {"configOptions": [model]}}
            case "session/prompt":
                return self.prompt(params["prompt"])
        return {"result": {}}


if __name__ == "__main__":
    agent = Agent()
    while True:
        message = agent.read()
        if "id" in message and "method" in message and "--mute" not in sys.argv:
            send(id=message["id"], **agent.answer(message["method"], message["params"]))
