from django.contrib import admin
from django.urls import URLPattern, URLResolver, include, path
from django.views.generic import RedirectView

from txcoord.admin import dashboard_index

urlpatterns: list[URLPattern | URLResolver] = [
    path("", RedirectView.as_view(pattern_name="admin:index")),
    path("", include("txcoord.monitoring.urls")),
    path("admin/", dashboard_index(admin.site)),
    path("admin/", admin.site.urls),
    path("api/v1/", include("txcoord.http.urls")),
]
