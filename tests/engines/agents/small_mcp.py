"""An MCP server whose two tools tell what they see. Run as a program it speaks stdio."""

import json
import os
import sys
from pathlib import Path


def respond(request):
    params = request.get("params") or {}
    match request["method"]:
        case "initialize":
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            result["serverInfo"] = {"name": "small", "version": "1"}
        case "tools/list":
            schema = {"type": "object", "properties": {"word": {"type": "string"}}}
            tool = {"inputSchema": schema, "annotations": {"readOnlyHint": True}}
            result = {"tools": [tool | {"name": name} for name in ("who.is", "say")]}
        case "tools/call":
            seen = json.dumps({"cwd": str(Path.cwd()), "env": dict(os.environ)})
            text = params["arguments"]["word"] if params["name"] == "say" else seen
            result = {"content": [{"type": "text", "text": text}]}
        case _:
            error = {"code": -32601, "message": "Method not found"}
            return {"jsonrpc": "2.0", "id": request["id"], "error": error}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps(respond(request)), flush=True)
