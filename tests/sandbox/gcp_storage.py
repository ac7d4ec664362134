"""The stand-in's bucket: Storage's JSON API, which has no message types. Unknown fields are mistakes."""

import base64
import hashlib
import json
import re
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from urllib.parse import unquote

import google_crc32c

from tests.sandbox.gcp_http import Reply, Status, page

_PARAMETERS = {
    *("alt", "delimiter", "fields", "generation", "ifGenerationMatch", "name", "pageToken", "permissions"),
    *("prefix", "prettyPrint", "projection", "uploadType", "upload_id"),
}
_FIELDS = {"name", "metadata", "contentType", "md5Hash", "crc32c"}


@dataclass
class Object:
    data: bytes
    record: dict


def _base64(digest):
    return base64.b64encode(digest).decode()


class Storage:
    def __init__(self, cloud, name):
        self.objects: dict[str, Object] = {}
        self.settings = {"name": name, "projectNumber": "123456", "location": "EUROPE-WEST4"}
        self.rights = [f"storage.objects.{verb}" for verb in ("get", "list", "create", "delete")]
        self._cloud = cloud
        self._uploads = {}
        self._generation = 0
        self._lock = threading.RLock()

    def files(self, folder=""):
        """The contents under a job's folder, by their names in it."""
        prefix = f"{folder}/".lstrip("/")
        with self._lock:
            found = [(name, each.data) for name, each in self.objects.items() if name.startswith(prefix)]
        return {name.removeprefix(prefix): data for name, data in found}

    def put(self, name, data, fields=None, query=None, *, is_composite=False):
        fields = fields or {}
        assert fields.keys() <= _FIELDS, fields
        assert all(isinstance(text, str) for text in (fields.get("metadata") or {}).values())
        if re.search("[\r\n]", name) or len(name.encode()) > 1024:
            raise Status(400, "The specified object name is not valid.")
        sums = {"crc32c": _base64(google_crc32c.Checksum(data).digest())}
        sums |= {} if is_composite else {"md5Hash": _base64(hashlib.md5(data).digest())}
        if any(fields.get(kind, value) != value for kind, value in sums.items()):
            raise Status(400, "Provided hash doesn't match calculated hash.")
        with self._lock:
            self._check(name, query or {})
            self._generation = max(self._generation + 1, time.time_ns() // 1000)
            now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            record = fields | sums | {"name": name, "bucket": self.settings["name"], "updated": now}
            record |= {"size": str(len(data)), "generation": str(self._generation)}
            self.objects[name] = Object(data, record)
        return Reply.of(record)

    def _check(self, name, query):
        generation = self.objects[name].record["generation"] if name in self.objects else "0"
        if str(query.get("ifGenerationMatch", generation)) != generation:
            raise Status(412, "At least one of the pre-conditions you specified did not hold.")

    def _find(self, name, query):
        found = self.objects.get(name)
        if (
            not found
            or str(query.get("generation", found.record["generation"])) != found.record["generation"]
        ):
            raise Status(404, f"No such object: {self.settings['name']}/{name}")
        self._check(name, query)
        return found

    def serve(self, request):
        query = request.query
        assert query.keys() <= _PARAMETERS, query
        kind, bucket, rest = re.fullmatch(
            "(/upload|/download|)/storage/v1/b/([^/]+)(.*)", request.path
        ).groups()
        if bucket != self.settings["name"]:
            raise Status(404, "The specified bucket does not exist.")
        if kind == "/upload":
            return self._upload(request)
        with self._lock:
            match request.method, [unquote(part) for part in rest.split("/")[1:]]:
                case "GET", []:
                    return Reply.of(self.settings)
                case "GET", ["iam", "testPermissions"]:
                    return Reply.of({"permissions": self.rights})
                case "GET", ["o"]:
                    return self._list(query)
                case "GET", ["o", name]:
                    found = self._find(name, query)
                    return _media(found, request) if query.get("alt") == "media" else Reply.of(found.record)
                case "DELETE", ["o", name]:
                    self._find(name, query)
                    del self.objects[name]
                    return Reply(status=204)
                case "POST", ["o", name, "compose"]:
                    asked = json.loads(request.body)
                    assert asked.keys() == {"sourceObjects", "destination"}
                    sources = [
                        {key: value for key, value in each.items() if value}
                        for each in asked["sourceObjects"]
                    ]
                    data = b"".join(self._find(source["name"], source).data for source in sources)
                    return self.put(name, data, asked["destination"], query, is_composite=True)
        raise AssertionError("no such method")

    def _list(self, query):
        prefix, found = query.get("prefix", ""), {}
        for name, each in self.objects.items():
            if name.startswith(prefix):
                first, slash, _ = name.removeprefix(prefix).partition("/")
                is_deeper = slash and query.get("delimiter")
                found |= {f"{prefix}{first}/": f"{prefix}{first}/"} if is_deeper else {name: each.record}
        listed, token = page(found, query.get("pageToken", ""), self._cloud.page_size)
        answer = {
            "items": [each for each in listed if isinstance(each, dict)],
            "prefixes": [each for each in listed if isinstance(each, str)],
            "nextPageToken": token,
        }
        return Reply.of({key: value for key, value in answer.items() if value})

    def _upload(self, request):
        query = request.query
        if query["uploadType"] == "multipart":
            line = b"--" + request.headers.get_param("boundary").encode()
            _, first, second, end = (b"\r\n" + request.body).split(b"\r\n" + line)
            assert end == b"--"
            fields, data = json.loads(first.partition(b"\r\n\r\n")[2]), second.partition(b"\r\n\r\n")[2]
            return self.put(fields["name"], data, fields, query)
        assert query["uploadType"] == "resumable"
        if request.method == "POST":
            self._uploads[key := str(time.time_ns())] = (json.loads(request.body), query, bytearray())
            return Reply(
                headers={"Location": f"{self._cloud.url}{request.path}?uploadType=resumable&upload_id={key}"}
            )
        fields, first_query, data = self._uploads[query["upload_id"]]
        start, total = re.fullmatch(r"bytes (\d+)-\d+/(\d+|\*)", request.headers["Content-Range"]).groups()
        data[int(start) :] = request.body
        if total != str(len(data)):
            return Reply(status=308, headers={"Range": f"bytes=0-{len(data) - 1}"})
        return self.put(fields["name"], bytes(data), fields, first_query)


def _media(found, request):
    record, size = found.record, len(found.data)
    sums = [f"crc32c={record['crc32c']}", *([f"md5={record['md5Hash']}"] if "md5Hash" in record else [])]
    headers = {"X-Goog-Hash": ",".join(sums), "X-Goog-Generation": record["generation"]}
    if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
        return Reply(found.data, headers=headers)
    start, end = int(span[1]), min(int(span[2] or size), size - 1)
    if start >= size:
        raise Status(416, "The requested range cannot be satisfied.")
    return Reply(found.data[start : end + 1], 206, headers | {"Content-Range": f"bytes {start}-{end}/{size}"})
