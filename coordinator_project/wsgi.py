"""The web application: `gunicorn coordinator_project.wsgi`."""

from django.core.wsgi import get_wsgi_application

application = get_wsgi_application()
