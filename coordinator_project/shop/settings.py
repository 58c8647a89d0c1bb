"""The project with the example shop added. A deployment uses `coordinator_project.settings`."""

from copy import deepcopy

from coordinator_project import settings as base
from coordinator_project.settings import *  # noqa: F403
from coordinator_project.shop.routing import SERVICES

INSTALLED_APPS = [*base.INSTALLED_APPS, "coordinator_project.shop"]

_default = base.DATABASES["default"]
# The services repeat a few statements, which cost less once prepared. A prepared statement
# belongs to a session, which a pooler does not keep for us.
_prepared = {"server_side_binding": True, "prepare_threshold": 5}
_options = _default["OPTIONS"] | ({} if _default["DISABLE_SERVER_SIDE_CURSORS"] else _prepared)
DATABASES = {"default": _default} | {
    service: deepcopy(_default | {"NAME": f"{_default['NAME']}_{service}", "OPTIONS": _options})
    for service in SERVICES
}
DATABASE_ROUTERS = ["coordinator_project.shop.routing.ServiceRouter"]
SAGAS = getattr(base, "SAGAS", {}) | {"OUTBOXES": list(DATABASES)}
