"""The HTTP API. Modules here declare endpoints; `server.py` serves and `openapi.py` describes them."""
