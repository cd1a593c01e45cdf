"""A model on loopback that says only what the trial tells it to, and only when it does."""

import json
import queue
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

TITLE = "Mend the weir"
_TOOLS_OF_A_TURN = ('"Write"', '"write"', '"write_file"', '"exec_command"')


class Call(NamedTuple):
    tool: str
    arguments: object


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _anthropic(reply):
    if isinstance(reply, Call):
        block = {"type": "tool_use", "id": _new_id("toolu"), "name": reply.tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": reply}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": _new_id("msg"), "role": "assistant", "content": [], "usage": usage}
    reason = "tool_use" if isinstance(reply, Call) else "end_turn"
    yield {"type": "message_start", "message": {**message, "type": "message", "model": "trial"}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def _responses(reply):
    if not isinstance(reply, Call):
        item = {"type": "message", "role": "assistant", "id": _new_id("msg")}
        item["content"] = [{"type": "output_text", "text": reply}]
    else:
        item = {"call_id": _new_id("call"), "name": reply.tool}
        if isinstance(reply.arguments, str):
            item |= {"type": "custom_tool_call", "input": reply.arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(reply.arguments)}
    response = {"id": _new_id("resp")}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": response}


def _chat(reply):
    if isinstance(reply, Call):
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        call = {"index": 0, "id": _new_id("call"), "type": "function", "function": function}
        choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    else:
        choice = {"delta": {"content": reply}, "finish_reason": "stop"}
    yield {"id": _new_id("chat"), "choices": [{"index": 0, **choice}]}


def _gemini(reply):
    part = {"text": reply}
    if isinstance(reply, Call):
        part = {"functionCall": {"name": reply.tool, "args": reply.arguments}}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


_DIALECTS = {
    "/messages": _anthropic,
    "/responses": _responses,
    "/completions": _chat,
    ":streamGenerateContent": _gemini,
}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        path = self.path.partition("?")[0]
        dialect = next((_DIALECTS[end] for end in _DIALECTS if path.endswith(end)), None)
        if dialect is None:
            self.send_error(404)
            return
        request = json.loads(text)
        wants_json = "json_schema" in json.dumps(
            [request.get("text"), request.get("output_config")]
        )
        if wants_json or not any(tool in text for tool in _TOOLS_OF_A_TURN):
            reply = json.dumps({"title": TITLE}) if wants_json else TITLE
        else:
            slot = queue.Queue()
            self.server.requests.put(slot)
            reply = slot.get()
        with suppress(ConnectionError):  # The trial may have killed the client.
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            for event in dialect(reply):
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = queue.Queue()
        self._held = None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def is_asked(self, timeout=60):
        """Wait for the client's next request, and hold it. The client is in a turn meanwhile."""
        with suppress(queue.Empty):
            self._held = self.requests.get(timeout=timeout)
            return True
        return False

    def answer(self, reply):
        """Answer the held request with a call, or with text that ends the turn."""
        self._held.put(reply)
