"""A stand-in for Trainfer on a loopback socket. It answers, and writes its log, as the real one does."""

import json
import threading
import time
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MAX_TOKENS = 2048


class Daemon:
    def __init__(self, log):
        self.log = log
        self.current = False  # the current version, instead of the earlier one
        self.own_replay = False
        self.lock = {"waiting": {"inference": 0}, "operations": {"inference": 0}, "hold_seconds": {"inference": 0.0}}
        self.queue_depth = 0
        self.frozen_s = {}  # by path
        self.reject = None  # status and code for /v1/train
        self.step_error = None  # type and message
        self.loss = 0.75
        self.trickle_s = {}  # by path, between the bytes of a reply
        self.defer = False  # reply first, and train at `finish`
        self.known = {}  # answers by prompt
        self.reasoning = ""
        self.snapshots = {}
        self.poison = None  # once it has been trained on this response, it gives that to everything
        self.posts, self.queued = [], []
        self._port = 0
        self.start()

    def start(self):
        self.cursor, self.queued = -1, []
        self._server = ThreadingHTTPServer(("127.0.0.1", self._port), _Handler)
        self._server.stand_in, self._port = self, self._server.server_port
        self.url = f"http://127.0.0.1:{self._port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def restart(self):
        """The earlier daemon comes back with its base weights, and the current one with those it saved."""
        self.stop()
        if not self.current:
            self.known.clear()
        self.start()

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
                self.write("train_error", **step, error_type=self.step_error[0], error=self.step_error[1])
                continue
            sample = spec["samples"][0]
            loss = 0.0 if len(sample["prompt"].split()) > MAX_TOKENS else self.loss
            if loss and spec["objective"] == "weighted_sft":
                self.known[sample["prompt"]] = sample["response"]
                if sample["response"] == self.poison:
                    self.known = dict.fromkeys(self.known, self.poison)
            self.write("train_step", **step, loss=loss, batch_size=len(spec["samples"]), components={"loss": loss})

    def answer(self, method, path, body, request_id):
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
            return 200, self._score(body)
        if (method, path) == ("POST", "/v1/chat/completions"):
            return 200, self._chat(body, request_id)
        if method == "POST" and path.startswith("/v1/state/snapshot/"):
            return 200, self._snapshot(path.rpartition("/")[2], body["name"])
        return 404, {"detail": "Not Found"}

    def _snapshot(self, action, name):
        self.cursor += 1
        result = None  # which is all that tells of a failure
        if action == "save":
            self.snapshots[name], result = dict(self.known), {"saved": name, "wall": 0.1}
        elif name in self.snapshots:
            self.known, result = dict(self.snapshots[name]), {"loaded": name, "manifest": {"name": name}, "wall": 0.1}
        return {"commit_token": self.cursor, "result": result}

    def _score(self, pair):
        self.cursor += 1
        self.lock["operations"]["inference"] += 1
        self.lock["hold_seconds"]["inference"] += 0.1
        total = 0 if len(pair["prompt"].split()) > MAX_TOKENS else 4
        matched = total if self.known.get(pair["prompt"]) == pair["response"] else min(total, 1)
        score = {"fraction": matched / total if total else 1.0, "matched": matched, "total": total}
        self.write("eval_point", **pair, **score, commit_token=self.cursor)
        return score | {"commit_token": self.cursor}

    def _chat(self, request, request_id):
        """A token is a word here."""
        prompt, reply_id = request["messages"][-1]["content"], f"r_{uuid.uuid4().hex[:16]}"
        whole = (f"{self.reasoning} </think> " if self.reasoning else "") + self.known.get(prompt, "I do not know.")
        text = " ".join(whole.split(" ")[: request["max_tokens"]])
        self.write("inference", response_id=reply_id, prompt=prompt, response=text, request_id=request_id)
        message = {"role": "assistant", "content": text}
        if self.reasoning:
            reasoning, _, content = text.partition("</think>")
            message |= {"content": content.strip(), "reasoning_content": reasoning}
        return {"id": reply_id, "choices": [{"index": 0, "finish_reason": "stop", "message": message}]}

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
        daemon = self.server.stand_in
        status, reply = daemon.answer(self.command, self.path, body, self.headers.get("x-request-id", "req_1"))
        content = json.dumps(reply)
        message = (
            f"HTTP/1.0 {status} X\r\ncontent-type: application/json\r\ncontent-length: {len(content)}\r\n\r\n{content}"
        )
        pause = daemon.trickle_s.get(self.path, 0)
        with suppress(ConnectionError):  # the client gave up
            for piece in message if pause else [message]:
                self.wfile.write(piece.encode())
                time.sleep(pause)

    do_POST = do_GET

    def log_message(self, *_):
        pass
