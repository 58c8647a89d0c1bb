"""Health, metrics and logs. Every figure comes from the database, so any process gives the same."""
