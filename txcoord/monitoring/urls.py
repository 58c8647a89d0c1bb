from django.urls import path

from txcoord.monitoring import views

app_name = "txcoord_monitoring"
urlpatterns = [
    path("health/live", views.live, name="live"),
    path("health/ready", views.ready, name="ready"),
    path("health/fleet", views.fleet, name="fleet"),
    path("metrics", views.metrics, name="metrics"),
]
