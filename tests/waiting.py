import time


def wait_until(condition, timeout_s=30):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout_s} s: {condition}"
        time.sleep(0.02)
    return value
