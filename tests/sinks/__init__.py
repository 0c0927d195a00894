import pytest

pytest.register_assert_rewrite("postbell.testing.sinks")
