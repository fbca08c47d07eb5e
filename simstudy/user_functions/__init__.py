"""Users' own Python functions: load them, call them, and notice when they change."""
