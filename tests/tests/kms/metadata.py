"""A mock of IMDSv2. Each fetch gets new credentials."""

import json
import time
from secrets import token_hex, token_urlsafe

from botocore.credentials import Credentials

from server import Reply, Request

ROLES = "/latest/meta-data/iam/security-credentials/"


class Metadata:
    def __init__(self) -> None:
        self.role: str | None = "enclave-parent"
        self.lifetime = 6 * 3600
        self.requests = 0
        self.tokens: set[str] = set()
        self.issued: dict[str, Credentials] = {}
        self.expiry: dict[str, int] = {}

    def expire_all(self) -> None:
        self.expiry = dict.fromkeys(self.expiry, 0)

    def respond(self, request: Request) -> Reply:
        self.requests += 1
        if (request.method, request.path) == ("PUT", "/latest/api/token"):
            assert 1 <= int(request.headers["x-aws-ec2-metadata-token-ttl-seconds"]) <= 21600
            self.tokens.add(token := token_urlsafe())
            return 200, token.encode()
        assert request.method == "GET"
        assert request.headers["x-aws-ec2-metadata-token"] in self.tokens
        if self.role is None:
            return 404, b""
        if request.path == ROLES:
            return 200, self.role.encode()
        assert request.path == ROLES + self.role
        return 200, json.dumps(self.issue(), indent=2).encode()

    def issue(self) -> dict[str, str]:
        key_id, secret, token = "ASIA" + token_hex(8).upper(), token_urlsafe(), token_urlsafe(600)
        self.issued[key_id] = Credentials(key_id, secret, token)
        self.expiry[key_id] = int(time.time()) + self.lifetime
        return {
            "Code": "Success",
            "AccessKeyId": key_id,
            "SecretAccessKey": secret,
            "Token": token,
            "Expiration": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self.expiry[key_id])),
        }
