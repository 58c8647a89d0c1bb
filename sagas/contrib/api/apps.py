from django.apps import AppConfig


class SagasApiConfig(AppConfig):
    name = "sagas.contrib.api"
    label = "sagas_api"

    txcoord_scopes = ("sagas:read", "sagas:write")
    txcoord_routes = "sagas.contrib.api.routes.routes"
    txcoord_feeds = {"saga_alarms": "sagas.contrib.api.feed.Alarms"}
