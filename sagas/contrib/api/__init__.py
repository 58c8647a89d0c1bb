"""Sagas behind txcoord's doors: routes in its HTTP API, and alarms in its push."""
