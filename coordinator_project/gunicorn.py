"""The web server: `gunicorn --config python:coordinator_project.gunicorn --bind ADDRESS`."""

import os

wsgi_app = "coordinator_project.wsgi"
workers = int(os.environ.get("WEB_CONCURRENCY") or 2)
threads = 4  # a slow client holds one thread, not a whole process
preload_app = True  # broken settings stop the server before it listens
control_socket_disable = True
