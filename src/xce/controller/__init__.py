"""The controller: job and host records, the store, leadership and request handling."""

import logging

log = logging.getLogger(__name__)
