"""The broker: rules, store, dispatch, routes and API."""
