"""Runs sagas. `progress` and `decide` are pure; `store` holds the SQL; `runner` joins them."""
