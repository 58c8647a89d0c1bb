"""The HTTP API. Mount it with `path("api/v1/", include("txcoord.http.urls"))`."""
