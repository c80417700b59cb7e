"""A stand-in for Trainfer on a loopback socket. It answers, and writes its log, as the real one does."""

import json
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Daemon:
    def __init__(self, log):
        self.log = log
        self.current = False  # the current version, instead of the earlier one
        self.own_replay = False
        self.lock = {"waiting": {"inference": 0}, "operations": {"inference": 0}, "hold_seconds": {"inference": 0.0}}
        self.queue_depth = 0
        self.frozen_s = {}  # by path
        self.reject = None  # status and code for /v1/train
        self.step_error = None
        self.defer = False  # reply first, and train at `finish`
        self.known = set()
        self.posts, self.queued = [], []
        self._port = 0
        self.start()

    def start(self):
        self.cursor, self.queued = -1, []
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._server.stand_in, self._port = self, self._server.server_port
        self.url = f"http://127.0.0.1:{self._port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def stop(self):
        self._server.shutdown()
        self._server.server_close()

    def write(self, kind, **fields):
        line = json.dumps({"kind": kind, "ts": time.time(), **fields}, ensure_ascii=False, separators=(",", ":"))
        with self.log.open("a", encoding="utf-8") as file:
            file.write(line + "\n")

    def finish(self):
        while self.queued:
            batch_id, spec = self.queued.pop(0)
            self.cursor += 1
            step = {"batch_id": batch_id, "objective": spec["objective"], "commit_token": self.cursor}
            if self.step_error:
                self.write("train_error", **step, error_type="KeyError", error=self.step_error)
            else:
                self.known.add(spec["samples"][0]["prompt"])
                self.write("train_step", **step, loss=0.75, batch_size=1, components={"loss": 0.75})

    def answer(self, method, path, body):
        if method == "POST":
            self.posts.append((path, body))
        time.sleep(self.frozen_s.get(path, 0))
        if (method, path) == ("GET", "/health"):
            health = {"ok": True, "model": "m", "queue_depth": self.queue_depth, "commit_cursor": self.cursor}
            health |= {"merges": 0, "commit_sse_subscribers": 0, "commit_sse_drops": 0}
            return 200, health | (
                {"replay": {"enabled": self.own_replay}, "scheduler": self.lock} if self.current else {}
            )
        if (method, path) == ("POST", "/v1/train"):
            return self._train(body)
        if (method, path) == ("POST", "/v1/eval/greedy_rank") and self.current:
            self.cursor += 1
            matched = 4 if body["prompt"] in self.known else 1
            score = {"fraction": matched / 4, "matched": matched, "total": 4, "commit_token": self.cursor}
            self.write("eval_point", **body, **score)
            return 200, score
        return 404, {"detail": "Not Found"}

    def _train(self, spec):
        if self.reject:
            status, code = self.reject
            return status, {"error": {"code": code, "message": "no", "retryable": status > 400, "request_id": "req_1"}}
        reply = {"batch_id": uuid.uuid4().hex[:12], "commit_token": self.cursor + 1, "n_chunks": 1, "queue_depth": 1}
        self.queued.append((reply["batch_id"], spec))
        if not self.defer:  # the log line is usually there before the reply
            self.finish()
        return 200, reply


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        status, reply = self.server.stand_in.answer(self.command, self.path, body)
        content = json.dumps(reply).encode()
        with suppress(ConnectionError):  # the client gave up
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass
