"""The HTTP API. Each module here declares its endpoints; `endpoints.py` serves and `openapi.py` describes them."""
