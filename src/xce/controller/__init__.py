"""The controller: job and host records, the store, leadership and request handling."""
