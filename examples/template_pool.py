#!/usr/bin/env python3
"""A pool that speaks the template dialect of docs/protocol.md. usage: template_pool.py [PORT]"""

import hashlib
import json
import os
import socketserver
import sys

TARGET = 2**236 - 1  # a share in about 2^20 hashes
NONCES = range(2**22, 2**23)  # small, to show the miner asking for more; a GPU wants all 2^32


class Miner(socketserver.StreamRequestHandler):
    def handle(self) -> None:
        self.jobs: dict[str, tuple[bytes, set[int]]] = {}
        while line := self.rfile.readline(16384):
            request = json.loads(line)
            method = request.get("method")
            error = None
            if method == "mining.submit":
                error = self.judge(*request["params"][1:])
                print("rejected" if error else "accepted", request["params"], flush=True)
            elif method not in ("mining.subscribe", "mining.authorize", "mining.get_template"):
                error = (20, "unknown method", None)
            self.send(id=request.get("id"), result=not error, error=error)
            if method in ("mining.authorize", "mining.get_template"):
                self.send_job(clean=method == "mining.authorize")

    def send(self, **message: object) -> None:
        self.wfile.write(json.dumps(message).encode() + b"\n")

    def send_job(self, clean: bool) -> None:
        job_id, header = os.urandom(8).hex(), os.urandom(80)  # a real pool builds a block here
        self.jobs = dict(list(self.jobs.items())[-127:]) | {job_id: (header, set())}
        job = {
            "job_id": job_id,
            "header": header.hex(),
            "target": f"{TARGET:x}",
            "nonce_first": f"{NONCES[0]:x}",
            "nonce_last": f"{NONCES[-1]:x}",
            "clean": clean,
            "algorithm": "blake2b",
        }
        self.send(id=None, method="mining.template", params=[job])

    def judge(self, job_id: str, nonce_hex: str) -> tuple[int, str, None] | None:
        if job_id not in self.jobs:
            return 21, "job not found", None
        (header, seen), nonce = self.jobs[job_id], int(nonce_hex, 16)
        if nonce not in NONCES:
            return 20, "nonce out of range", None
        if nonce in seen:
            return 22, "duplicate share", None
        digest = hashlib.blake2b(header[:76] + nonce.to_bytes(4, "little"), digest_size=32).digest()
        if int.from_bytes(digest, "little") > TARGET:
            return 23, "low difficulty share", None
        seen.add(nonce)
        return None


port = int(sys.argv[1]) if len(sys.argv) > 1 else 3333
socketserver.ThreadingTCPServer.allow_reuse_address = True
socketserver.ThreadingTCPServer.daemon_threads = True
with socketserver.ThreadingTCPServer(("127.0.0.1", port), Miner) as server:
    print(f"listening on stratum+tcp://127.0.0.1:{server.server_address[1]}", flush=True)
    server.serve_forever()
