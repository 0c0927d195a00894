import re

import pytest

from tests.mail.corpus import CORPUS, assert_accurate, corpus_mail
from tests.mail.reading import read


@pytest.mark.skipif(not CORPUS.is_dir(), reason="the mail corpus is absent")
@pytest.mark.parametrize("line_end", [rb"\g<0>", b"\r\n"], ids=["as saved", "as served by IMAP"])
def test_at_least_99_5_percent_of_the_values_are_right(line_end):
    mails = corpus_mail().items()
    assert_accurate({name: read(re.sub(rb"\r?\n", line_end, raw)) for name, raw in mails})
