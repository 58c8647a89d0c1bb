import json

from django.test import Client

from txcoord.http import tokens


class Api:
    def __init__(self, token):
        self.token = token

    @classmethod
    def with_token(cls, name="shop", scopes=None, **options):
        return cls(tokens.create(name, scopes or tokens.known_scopes(), actor="test", **options)[1])

    def call(self, method, path, body=None, **headers):
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body)
        headers = {"Authorization": f"Bearer {self.token}", **headers}
        client = Client(enforce_csrf_checks=True)
        return client.generic(method, f"/api/v1{path}", data, "application/json", headers=headers)

    def get(self, path):
        response = self.call("GET", path)
        assert response.status_code == 200, response.content
        return response.json()

    def post(self, path, body=None, **headers):
        return self.call("POST", path, body, **headers)


def refusal(response):
    """The status and code of an error, which must have the one format."""
    assert response["Content-Type"].startswith("application/json")
    assert set(response.json()["error"]) == {"code", "message", "fields"}
    return response.status_code, response.json()["error"]["code"]
