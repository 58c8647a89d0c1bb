"""Puts sagas on the coordinator's dashboard and into its metrics."""
