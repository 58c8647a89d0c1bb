"""Ready-made steps and sagas that join the saga engine to the coordinator."""
