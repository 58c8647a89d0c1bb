"""The web application. `coordinator_project.gunicorn` says how it is served."""

import os

from django.core.exceptions import ImproperlyConfigured
from django.core.wsgi import get_wsgi_application

if not os.environ.get("DJANGO_SECRET_KEY"):
    raise ImproperlyConfigured("Set DJANGO_SECRET_KEY, to the output of `openssl rand -hex 32`.")

application = get_wsgi_application()
