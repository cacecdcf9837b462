import json
import re
import subprocess
import sys
import threading
from contextlib import suppress
from http.client import HTTPConnection, HTTPException

from mmfish.io.labels import read_labels

ACCEPT = {"action": "accept", "position": 0, "revision": "original"}


def send_request(port, path, body=None, **headers):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    text = json.dumps(body) if isinstance(body, dict) else body
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("GET" if body is None else "POST", path, text, headers)
    response = connection.getresponse()
    return response.status, response.read()


def test_server_requires_token_same_origin_and_loopback_host(make_label_directory, start_server):
    server = start_server(make_label_directory())
    port, token = server.server_port, server.token
    assert server.server_address[0] == "127.0.0.1"
    for headers in [
        {},
        {"X_Token": token[:-1]},
        {"X_Token": "é"},
        {"X_Token": token, "Origin": "null"},
        {"X_Token": token, "Origin": "http://127.0.0.1"},
        {"X_Token": token, "Host": f"localhost.example:{port}"},
    ]:
        for path, body in (
            ("/api/training", None),
            ("/api/image/0", None),
            ("/api/action", ACCEPT),
        ):
            with suppress(ConnectionError):  # refused before its body was read
                assert send_request(port, path, body, **headers)[0] == 403
    assert not server.session.state.statuses
    assert token.encode() not in send_request(port, "/")[1]
    assert send_request(port, "/api/action", ACCEPT, X_Token=token)[0] == 200


def test_server_serves_no_file_outside_label_set(make_label_directory, start_server, tmp_path):
    server = start_server(make_label_directory())
    (tmp_path / "secret.txt").write_text("secret")
    for path in [
        *("/../secret.txt", "/%2e%2e/secret.txt", "/../server.py", "/labels.json"),
        *(f"/{tmp_path}/secret.txt", "/api/image/../../secret.txt", "/images/0.png"),
        *("/api/image/6", "/api/image/-1", "/api/image"),
    ]:
        assert send_request(server.server_port, path, X_Token=server.token)[0] in (404, 409)
    assert (
        send_request(server.server_port, "/api/image/5", X_Token=server.token)[1][:2] == b"\xff\xd8"
    )


def test_invalid_request_changes_nothing(make_label_directory, start_server):
    server = start_server(make_label_directory())
    move = ACCEPT | {"action": "move", "fish": "original.0", "point": "head", "to": [1, 2]}
    for body in [
        *("{", "[]", "[" * 5000),
        *(move | {"to": to} for to in ([1], [None, 1], [1e99, 1], [1, 2, 3, 4], "a")),
        *(move | {"fish": fish} for fish in (0, None, "original.4")),
        *(move | {"action": action} for action in ("add", "box", "segment", "setup", "train")),
        *(move | {"action": action} for action in ("apply", "undo", None, [])),
        move | {"action": "landmark", "name": 1},
        move | {"action": "flip", "fish": "original.3"},
    ]:
        status, response_body = send_request(
            server.server_port, "/api/action", body, X_Token=server.token
        )
        assert status in (400, 409)
        assert json.loads(response_body)["error"]
    assert server.session.state.log.last_step == 0


def test_killing_concurrent_servers_loses_no_decision(make_label_directory, open_client):
    directory, saved, has_saved_enough = make_label_directory(frames=60), [], threading.Event()
    command = [sys.executable, "-m", "mmfish", "review", directory, "--no-browser"]
    servers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]

    def accept_until_killed(port, token, positions):
        with suppress(OSError, HTTPException):
            for position in positions:
                status, _ = send_request(
                    port, "/api/action", ACCEPT | {"position": position}, X_Token=token
                )
                saved.append((position, status))
                if len(saved) >= 10:
                    has_saved_enough.set()

    try:
        urls = [re.search(r":(\d+)/#(\S+)", server.stdout.readline()) for server in servers]
        threads = [
            threading.Thread(
                target=accept_until_killed, args=(int(url[1]), url[2], range(n, 60, 2))
            )
            for n, url in enumerate(urls)
        ]
        for thread in threads:
            thread.start()
        assert has_saved_enough.wait(120)
    finally:
        for server in servers:
            server.kill()
            server.communicate()
    for thread in threads:
        thread.join()

    assert {status for _, status in saved} == {200}
    in_file = read_labels(directory / "labels.json.review/reviewed.json").frames
    labels, client = read_labels(directory), open_client(directory)
    ids = {client.get_frame(position).id for position, _ in saved}
    assert ids <= {frame.id for frame in in_file}
    assert ids.isdisjoint(labels.unreviewed)
    assert len(saved) <= client.page_state["accepted"] <= len(saved) + 2
