"""`--report`: the `page`, its `timelines` and views of `waits`, and the `charts` that draw them."""
