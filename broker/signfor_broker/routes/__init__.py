"""The push routes: one folder for each kind of receiver. `base.py` says what a route provides."""
