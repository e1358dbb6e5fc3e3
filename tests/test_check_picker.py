from functools import partial

import pytest

from xce.errors import InputError
from xce.pickers import Duration, KeyPicker
from xce.testing import check_picker
from xce.text.units import SECOND_NS


@pytest.mark.parametrize("given", ["90s", 90 * SECOND_NS])
def test_a_duration_may_be_given_as_in_a_config(given):
    def key(job, *, after: Duration = 0):
        raise SystemExit(after)

    with pytest.raises(SystemExit, match=f"^{90 * SECOND_NS}$"):
        check_picker(key, after=given)


def test_a_partial_is_a_key_function():
    check_picker(partial(lambda job, *, sign: sign * job.slots, sign=-1), seeds=1)


@pytest.mark.parametrize(("definition", "seeds"), [("builtin_sjf", 1), (KeyPicker(), 1), (KeyPicker, 0)])
def test_what_could_check_nothing_is_refused(definition, seeds):
    with pytest.raises(InputError, match="subclass or a key function, and at least 1 seed"):
        check_picker(definition, seeds)
